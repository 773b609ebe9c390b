import { randomUUID } from "node:crypto";
import { defineEndpoint } from "flintwire";
import { joinCluster } from "flintwire/cluster";
import { expect, test } from "vitest";
import { eventually } from "../cluster/support.js";
import { createEnv } from "../support/envs.js";
import { flintwire } from "./run.js";

const LATER = "2999-01-01T00:00:00.000Z";

function lot(_key, { storage }) {
  const top = storage.value("top");
  const bidders = storage.map("bidders");
  const bids = storage.log("bids");
  return defineEndpoint({
    receiveAndReply: {
      bid({ name, cents }) {
        top.set({ name, cents, at: new Date(0) });
        bidders.set(name, cents);
        return bids.append(cents);
      },
      plan: ({ alarm, at }) => storage.setAlarm(alarm, at, { type: alarm }),
    },
    receive: {
      close() {},
      invoice() {
        throw new Error("The printer is \u001b[2Jout of paper");
      },
    },
  });
}

/** What `flintwire cluster` does on a store that holds state. `newStore` gives one, and the flags that name it. */
export function clusterCommandSuite(newStore) {
  async function shop(envOptions = {}) {
    const { store, flags } = newStore();
    const name = `shop-${randomUUID()}`;
    const env = await createEnv({ port: 0, ...envOptions });
    const cluster = await joinCluster(env, { name, store, shards: 4, leaseMs: 60_000 });
    const lots = await cluster.setupDurableEndpoint("lot", lot);
    const run = (command, ...words) => flintwire(["cluster", command, name, ...words, ...flags]);
    async function json(...words) {
      const { code, stdout, stderr } = await run(...words, "--json");
      expect(code, stderr).toBe(0);
      return JSON.parse(stdout);
    }
    const bid = (key, name = "ann", cents = 5) => lots.forKey(key).ask({ type: "bid", name, cents });
    const plan = (key, alarm, at) => lots.forKey(key).ask({ type: "plan", alarm, at: new Date(at) });
    return { env, cluster, run, json, bid, plan };
  }

  test("shows the members, the shards and a key's owner", async () => {
    const { cluster, json, bid } = await shop();
    const { id } = cluster.self;
    await bid("a");
    await eventually(async () => expect(await json("members")).toMatchObject([{ id, shards: { lot: 4 } }]));
    expect((await json("shards")).map(({ member }) => member)).toEqual([id, id, id, id]);
    expect(await json("owner", "lot", "a")).toMatchObject({ key: "a", member: id });
  });

  test("lists keys a page at a time, with no host running", async () => {
    const { env, run, json, bid } = await shop();
    for (const key of ["b/2", "b/1", "a\n'", "ü"]) await bid(key);
    await env.shutdown();
    expect(await json("keys", "lot")).toEqual(["a\n'", "b/1", "b/2", "ü"]);
    expect(await json("keys", "lot", "--prefix", "b/", "--after", "b/1")).toEqual(["b/2"]);
    expect(await run("keys", "lot", "--limit", "2")).toEqual({
      code: 0,
      stdout: "a\\u000a'\nb/1\n",
      stderr: expect.stringContaining("There are more"),
    });
  });

  test("shows a key's values, maps, logs and alarms", async () => {
    const { run, json, bid, plan } = await shop();
    for (const [name, cents] of Object.entries({ ann: 5, bo: 6, cy: 7 })) await bid("a", name, cents);
    await plan("a", "close", LATER);
    expect(await json("state", "lot", "a", "--limit", "2")).toEqual({
      key: "a",
      values: { top: { name: "cy", cents: 7, at: "1970-01-01T00:00:00.000Z" } },
      maps: [
        {
          name: "bidders",
          entries: [
            { key: "ann", value: 5 },
            { key: "bo", value: 6 },
          ],
          more: true,
        },
      ],
      logs: [
        {
          name: "bids",
          entries: [
            { position: 2, value: 6 },
            { position: 3, value: 7 },
          ],
          more: true,
        },
      ],
      alarms: [
        { name: "close", at: LATER, dueAt: LATER, failures: 0, error: null, message: { type: "close" } },
      ],
    });
    expect((await run("state", "lot", "a")).stdout).toMatch(
      /^Values\n {2}top {2}\{"name":"cy".*\n\nMap bidders\n {2}ann {2}5\n.*\n.*\n\nLog bids\n {2}1 {2}5\n.*\n.*\n\nALARM .*\nclose /,
    );
    expect(await run("state", "lot", "b")).toMatchObject({
      code: 5,
      stderr: expect.stringContaining("stored nothing"),
    });
  });

  test("lists the alarms that fail, and those that are overdue", async () => {
    const { env, run, json, plan } = await shop();
    await plan("far", "close", LATER);
    await plan("stuck", "invoice", 0);
    await eventually(async () =>
      expect(await json("alarms", "lot", "--failing")).toMatchObject([
        {
          key: "stuck",
          name: "invoice",
          at: "1970-01-01T00:00:00.000Z",
          error: expect.stringContaining("paper"),
        },
      ]),
    );
    await env.shutdown();
    const keysOf = async (...flags) => (await json("alarms", "lot", ...flags)).map(({ key }) => key);
    expect(await keysOf()).toEqual(["stuck", "far"]);
    await eventually(async () => expect(await keysOf("--overdue")).toEqual(["stuck"]));
    expect((await run("alarms", "lot")).stdout).toMatch(/^KEY +ALARM .*\nstuck .*The printer is \\u001b\[2J/);
  });

  test("asks a key with the envs' secret, and leaves no member behind", async () => {
    const { run, json, bid } = await shop({ auth: { secret: "right", mode: "sasl" } });
    await bid("a");
    const ask = ["ask", "lot", "a", '{"type":"bid","name":"bo","cents":6}', "--idempotency-key", "bo/1"];
    const withSecret = (secret) => [
      "-c",
      "spark.authenticate=true",
      "-c",
      `spark.authenticate.secret=${secret}`,
    ];
    for (const _ of ["first", "repeat"]) expect(await json(...ask, ...withSecret("right"))).toBe(2);
    expect(await json("members")).toHaveLength(1);
    expect(await run(...ask, ...withSecret("wrong"))).toMatchObject({
      code: 4,
      stderr: expect.stringContaining("The secret comes from spark.authenticate.secret in --conf"),
    });
    expect(await run("ask", "lots", "a", "1")).toMatchObject({
      code: 5,
      stderr: expect.stringContaining("No process hosts"),
    });
  });
}
