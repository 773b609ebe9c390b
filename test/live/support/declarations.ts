import { caseClass, jvm } from "flintwire/java";

// The classes of peer/Values.scala.

export const Point = caseClass("Point", {
  className: "flintwire.live.Point",
  uid: 1n,
  fields: { x: jvm.int, y: jvm.long, label: jvm.string },
});

export const Ping = caseClass("Ping", { className: "flintwire.live.Ping$", uid: 2n });

export const Route = caseClass("Route", {
  className: "flintwire.live.Route",
  uid: 3n,
  fields: { stops: jvm.list(Point), weights: jvm.map(jvm.string, jvm.double), note: jvm.option(jvm.string) },
});
