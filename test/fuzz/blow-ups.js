import { java, payload, shapes } from "./parsers.js";

// Inputs that chance would not find: floods of the cheapest values, and small ones that try to grow.

const FLOOD_BYTES = 6 * 1024 * 1024;
const hex = (value, bytes) => value.toString(16).padStart(2 * bytes, "0");
const bytesOf = (text) => Buffer.from(text, "hex");
const repeated = (item, count) => Buffer.alloc((item.length / 2) * count, item, "hex");

/** An array of one item: megabytes of it, then half as many each time, to come in just under any budget. */
function* floods(target, sizes, open, items) {
  for (const [name, item, first = ""] of items) {
    for (let halvings = 0; halvings < sizes; halvings++) {
      const count = Math.floor(FLOOD_BYTES / (item.length / 2)) >> halvings;
      const head = bytesOf(open(count + (first ? 1 : 0)) + first);
      yield [`${count} ${name}`, target, Buffer.concat([head, repeated(item, count)])];
    }
  }
}

const utf = (text) => hex(text.length, 2) + Buffer.from(text).toString("hex");
const handle = (index) => `71${hex(0x7e0000 + index, 4)}`;
const javaClass = (name, flags = "02", fields = [], parent = "70") =>
  `72${utf(name)}${hex(0, 8)}${flags}${hex(fields.length, 2)}${fields.join("")}78${parent}`;
/** Takes handles 0 and 1. */
const javaArray = (length) => `aced000575${javaClass("[Ljava.lang.Object;")}${hex(length, 4)}`;
const innerArray = (length) => `75${handle(0)}${hex(length, 4)}`;
/** The first instance defines the class, as handle 2, and the others refer to it. */
const instances = (name, definition, data = "") => [name, `73${handle(2)}${data}`, `73${definition}${data}`];
const lineage = (depth) => (depth === 0 ? "70" : javaClass(`A${depth}`, "02", [], lineage(depth - 1)));
const rangeClass = javaClass(
  "scala.collection.immutable.Range",
  "02",
  ["end", "start", "step"].map((name) => `49${utf(name)}`),
);

/** Each level holds the next one twice, so as a tree it would have 2^levels leaves. */
function doubling(levels) {
  const seconds = Array.from({ length: levels - 1 }, (_, index) => handle(levels - index));
  return bytesOf(`${javaArray(2)}${innerArray(2).repeat(levels - 1)}7070${seconds.join("")}`);
}

/** Yields a name, a target and an input. */
export function* blowUps(floodSizes) {
  yield* floods(payload, floodSizes, (count) => `dd${hex(count, 4)}`, [
    ["empty objects", "80"],
    ["empty arrays", "90"],
    ["empty maps", "91d5110000"],
    ["empty buffers", "c400"],
    ["empty typed arrays", "d40402"],
    ["empty errors", "97d513000090a0a0a0d4000080"],
  ]);
  yield* floods(java, floodSizes, javaArray, [
    ["Java nulls", "70"],
    ["empty Java arrays", innerArray(0)],
    ["empty Java classes", `76${javaClass("A")}`],
    ["empty Java byte arrays", `75${handle(2)}00000000`, `75${javaClass("[B")}00000000`],
    instances("empty Java objects", javaClass("A")),
    instances("Java objects with 30 superclasses", lineage(30)),
    instances("empty Java maps", javaClass("java.util.HashMap", "03"), "78"),
    instances("empty Java exceptions", javaClass("java.lang.Throwable")),
    instances("Scala ranges", rangeClass, `${hex(60_000, 4)}${hex(0, 4)}${hex(1, 4)}`),
  ]);
  for (const opening of ["dd", "df", "db", "c6", "c9"]) {
    yield [`a claim of 2 GiB after 0x${opening}`, payload, bytesOf(`${opening}7fffffff01`)];
  }
  yield [
    "arrays that each claim the rest",
    payload,
    Buffer.concat([repeated("dc8000", 60), repeated("00", 0x8000)]),
  ];
  yield ["100,000 native levels", payload, repeated("91", 100_000)];
  yield [
    "a bigint of megabytes",
    payload,
    Buffer.concat([bytesOf(`c9${hex(FLOOD_BYTES, 4)}01`), repeated("7f", FLOOD_BYTES)]),
  ];
  yield ["65,535 shapes", shapes, Buffer.concat([bytesOf("ffff"), repeated("010161", 0xffff)])];
  yield ["a Java array that claims 2^31 items", java, bytesOf(javaArray(2 ** 31 - 1))];
  yield ["100,000 Java levels", java, bytesOf(javaArray(1) + innerArray(1).repeat(100_000))];
  yield [
    "a Scala range of 2^31 items",
    java,
    bytesOf(`aced000573${rangeClass}7fffffff${hex(0, 4)}${hex(1, 4)}`),
  ];
  yield ["2^60 leaves from shared references", java, doubling(60)];
}
