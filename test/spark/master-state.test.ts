import { expect, it } from "vitest";
import { toMasterState } from "../../src/spark/master-state.js";
import { REDACTED } from "../../src/spark/redaction.js";

function replyWith(jars: Record<string, string>) {
  const command = { mainClass: "A", arguments: [], javaOpts: [], environment: new Map() };
  const activeDrivers = Object.entries(jars).map(([id, jarUrl]) => ({ id, desc: { jarUrl, command } }));
  return { host: "h", workers: [], activeApps: [], completedApps: [], activeDrivers, completedDrivers: [] };
}

it("lists drivers oldest first, whatever order the Master sent", () => {
  const ids = ["driver-20260102000000-0002", "driver-20260101000000-0000", "driver-20260101000000-0001"];
  const { activeDrivers } = toMasterState(
    replyWith(Object.fromEntries(ids.map((id) => [id, "a.jar"]))),
    false,
  );
  expect(activeDrivers.map(({ id }) => id)).toEqual([ids[1], ids[2], ids[0]]);
});

it("hides a jar whose URL holds a token, unless asked", () => {
  const reply = replyWith({ a: "https://repo/a.jar?token=t", b: "file:/b.jar" });
  const jars = (showSecrets) => toMasterState(reply, showSecrets).activeDrivers.map(({ jar }) => jar);
  expect(jars(false)).toEqual([REDACTED, "file:/b.jar"]);
  expect(jars(true)).toEqual(["https://repo/a.jar?token=t", "file:/b.jar"]);
});
