import { fork } from "node:child_process";
import { once } from "node:events";
import { expect, onTestFinished, test } from "vitest";
import { startEtcd } from "../etcd/support/etcd.js";
import { until } from "../support/endpoints.js";
import { RELEASE, TODAY } from "./support/packages.js";

const PROCESSES = 3;
const WAYS = ["key ask", "key send", "group ask", "group send"];

test("a cluster on one etcd goes from the release to today's code under load", {
  timeout: 240_000,
}, async () => {
  const { endpoints, stop } = await startEtcd();
  onTestFinished(stop);
  const events = { made: [], ran: [], failed: [] };
  const pathsTaken = new Set();

  function start(name, folder) {
    const settings = JSON.stringify({ folder, name, endpoints });
    const child = fork(new URL("support/member.js", import.meta.url), [settings], { execArgv: [] });
    onTestFinished(() => void child.kill("SIGKILL"));
    child.on("message", (batch) => {
      for (const event of batch) {
        events[event.what].push(event);
        if (event.what === "ran") pathsTaken.add(`${event.from} ${event.to} ${event.route} ${event.kind}`);
      }
    });
    return { name, child };
  }

  async function end({ child }) {
    child.send("stop");
    expect(await once(child, "close")).toEqual([0, null]);
  }

  const members = Array.from({ length: PROCESSES }, (_, i) => start(`release${i}`, RELEASE));
  function eachHasCalledEach() {
    const paths = members.flatMap((from) =>
      members.flatMap((to) => (from === to ? [] : WAYS.map((way) => `${from.name} ${to.name} ${way}`))),
    );
    return paths.every((path) => pathsTaken.has(path));
  }

  await until(eachHasCalledEach);
  for (const [i, member] of members.entries()) {
    await end(member);
    members[i] = start(`today${i}`, TODAY);
    await until(eachHasCalledEach);
  }
  for (const member of members) await end(member);

  const ran = new Set(events.ran.map(({ id }) => id));
  const failed = new Set(events.failed.map(({ id }) => id));
  expect(events.failed.filter(({ kind }) => kind !== "send")).toEqual([]);
  expect(events.ran).toHaveLength(ran.size);
  // A refused send goes again only if its sender and its receiver have both been upgraded. Else it is reported.
  expect(events.made.filter(({ id }) => !ran.has(id) && !failed.has(id))).toEqual([]);
  expect(events.failed.filter(({ id, delivery }) => delivery === "not-handled" && ran.has(id))).toEqual([]);
  // The last process to start has met only today's code, which then stopped around it.
  expect(events.failed.filter(({ from }) => from === members.at(-1).name)).toEqual([]);
});
