import { Readable } from "node:stream";
import { detached, RpcError, transfer } from "flintwire";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { createEnv, deferred, failureOf, proxyTo, recorder } from "../support/envs.js";
import { eventsOf, keyOf, readyGroup, replica, replicas, statesBecome, times } from "./support.js";

const never = () => detached(new Promise(() => {}));

/** Options for an env that refuses with `code` each message that `picks` picks. `refused` counts them. */
function refusing(code, picks = () => true) {
  const refused = [];
  const incoming = ({ message }, next) => {
    if (!picks(message)) return next();
    refused.push(message);
    throw new RpcError(code, "Not here");
  };
  return { refused, options: { interceptors: [{ incoming }] } };
}

/** Two replicas behind proxies. The first to be asked a message cuts its own link, and the other answers. */
async function cutOnFirstRun() {
  const runs = [];
  const servers = await times(2, async () => {
    const server = await replica({
      receiveAndReply() {
        if (runs.push(server.port) > 1) return "second";
        proxy.cut();
        return never();
      },
    });
    const proxy = await proxyTo(server);
    return { address: `127.0.0.1:${proxy.port}` };
  });
  return { runs, ...(await readyGroup(servers)) };
}

describe("what is retried", () => {
  test("a refusal goes to another member, with its metadata, and is reported", async () => {
    const { refused, options } = refusing("OVERLOADED");
    const servers = [await replica({}, options), await replica({ receiveAndReply: (_, c) => c.metadata.id })];
    const { group, client, stats } = await readyGroup(servers);
    const events = eventsOf(client, "flintwire:retry");
    const replies = await times(40, (i) => group.ask(i, { metadata: { id: `${i}` } }));
    expect(replies).toEqual([...Array(40).keys()].map(String));
    expect(refused.length).toBeGreaterThan(0);
    expect(stats()).toMatchObject({ asks: 40, retries: refused.length, overBudget: 0 });
    expect(events.items[0]).toMatchObject({
      group: "it",
      member: servers[0].ref.uri,
      error: { code: "OVERLOADED" },
    });
  });

  test.each(["PERMISSION_DENIED", "INVALID_MESSAGE", "AUTH_FAILED"])("%s is not", async (code) => {
    const { refused, options } = refusing(code);
    const { group } = await readyGroup(await replicas(3, {}, options));
    expect(await failureOf(group.ask(1, { idempotent: true }))).toMatchObject({
      code,
      delivery: "not-handled",
    });
    expect(refused).toEqual([1]);
  });

  test("a handler's error is not, even an RpcError, and it ejects nobody", async () => {
    const servers = await replicas(2, {
      receiveAndReply: () => Promise.reject(new RpcError("OVERLOADED", "Mine")),
    });
    const { group, stats } = await readyGroup(servers);
    for (const error of await times(30, () => failureOf(group.ask(1, { idempotent: true })))) {
      expect(error.delivery).toBe("handled");
    }
    expect(stats()).toMatchObject({ retries: 0, ejections: 0 });
  });

  test("an ask that may have run is not", async () => {
    const { group, runs } = await cutOnFirstRun();
    expect(await failureOf(group.ask(1))).toMatchObject({ code: "CONNECTION_CLOSED", delivery: "unknown" });
    expect(runs).toHaveLength(1);
  });

  test("unless it is idempotent", async () => {
    const { group, runs } = await cutOnFirstRun();
    expect(await group.ask(1, { idempotent: true })).toBe("second");
    expect(new Set(runs).size).toBe(2);
  });

  test("an ask that may have run never ends as not-handled", async () => {
    const server = await replica({ receiveAndReply: never });
    const proxy = await proxyTo(server);
    const { group } = await readyGroup([{ address: `127.0.0.1:${proxy.port}` }]);
    const failure = failureOf(group.ask(1, { idempotent: true }));
    await server.seen.reach(1);
    await proxy.close();
    expect(await failure).toMatchObject({ code: "NO_READY_MEMBER", delivery: "unknown" });
  });

  test("a stream that no handler has read goes with its message, and is stopped if that fails", async () => {
    const { refused, options } = refusing("OVERLOADED");
    const collecting = { receiveAndReply: ({ items }) => Readable.from(items).toArray() };
    const { group } = await readyGroup([await replica({}, options), await replica(collecting)]);
    const replies = await times(40, (i) => group.ask({ items: Readable.from([i, i]) }));
    expect(replies).toEqual([...Array(40).keys()].map((i) => [i, i]));
    expect(refused.length).toBeGreaterThan(0);

    const items = Readable.from([1]);
    const { group: refusers } = await readyGroup(await replicas(2, {}, options));
    expect((await failureOf(refusers.ask({ items }))).code).toBe("OVERLOADED");
    expect(items.destroyed).toBe(true);
  });

  test("a message whose stream has been read is not", async () => {
    let reads = 0;
    async function incoming({ message }) {
      await message.items[Symbol.asyncIterator]().next();
      reads++;
      throw new RpcError("OVERLOADED", "Not here");
    }
    const { group } = await readyGroup(await replicas(2, {}, { interceptors: [{ incoming }] }));
    expect((await failureOf(group.ask({ items: Readable.from([1, 2]) }))).code).toBe("OVERLOADED");
    expect(reads).toBe(1);
  });

  test("each attempt has the value as it was at the call, a transferred buffer too", async () => {
    const { refused, options } = refusing("OVERLOADED");
    const { group } = await readyGroup(await replicas(2, {}, options));
    const message = { cents: 1, bytes: transfer(Buffer.alloc(8, 1)) };
    const failure = failureOf(group.ask(message));
    message.cents = 2;
    message.bytes.fill(2);
    await failure;
    expect(refused).toEqual(Array(2).fill({ cents: 1, bytes: Buffer.alloc(8, 1) }));
  });

  test("a member whose own dependency is down stays ready, and is tried once", async () => {
    const { refused, options } = refusing("CONNECT_FAILED");
    const { group, client } = await readyGroup(await replicas(3, {}, options));
    const changes = eventsOf(client, "flintwire:member");
    expect((await failureOf(group.ask(1))).code).toBe("CONNECT_FAILED");
    expect({ refused, changes: changes.items }).toEqual({ refused: [1, 1, 1], changes: [] });
  });

  test("a key stays with its member when that is only overloaded", async () => {
    const servers = [
      await replica({}, refusing("OVERLOADED", (message) => message === "work").options),
      await replica(),
    ];
    const { group } = await readyGroup(servers);
    expect((await failureOf(group.forKey(await keyOf(group, servers[0])).ask("work"))).code).toBe(
      "OVERLOADED",
    );
    expect(servers[1].seen.items).not.toContain("work");
  });

  test("members that say they are ready, and refuse as if stopping, do not keep a call going round", async () => {
    const { refused, options } = refusing("ENV_STOPPED");
    const { group } = await readyGroup(await replicas(2, {}, options));
    expect((await failureOf(group.ask(1))).delivery).toBe("not-handled");
    expect(refused.length).toBeLessThan(10);
  });

  test("a retry has only the time that is left", async () => {
    const seen = [];
    const incoming = async (call, next) => {
      if (seen.push(call.remainingMs) > 1) return next();
      await new Promise((resolve) => setTimeout(resolve, 100));
      throw new RpcError("OVERLOADED", "Later");
    };
    const { group } = await readyGroup(await replicas(2, {}, { interceptors: [{ incoming }] }));
    await group.ask(1, { timeoutMs: 30_000 });
    expect(seen[1]).toBeLessThan(29_905);
  });
});

describe("the budget", () => {
  test("when every member is overloaded, retries add at most 20% and 10 a second", async () => {
    const { refused, options } = refusing("OVERLOADED");
    const { group, stats } = await readyGroup(await replicas(3, {}, options));
    const startedAt = performance.now();
    for (let batch = 0; batch < 20; batch++) await times(100, () => failureOf(group.ask(1)));
    const windows = Math.ceil((performance.now() - startedAt) / 9000);
    expect(refused.length - 2000).toBe(stats().retries);
    expect(stats().retries).toBeGreaterThan(400);
    expect(stats().retries).toBeLessThanOrEqual(400 + 100 * windows);
    expect(stats().overBudget).toBeGreaterThan(1000);
  });

  test("moving off a member that stops is free", async () => {
    const servers = await replicas(2);
    const { group, stats } = await readyGroup(servers);
    void servers[0].env.stop(servers[0].ref);
    expect(new Set(await times(2000, () => group.ask(1)))).toEqual(new Set([servers[1].port]));
    expect(stats()).toMatchObject({ retries: 1000, overBudget: 0 });
  });
});

describe("hedging", () => {
  test("the second answer wins, and the first attempt is aborted", async () => {
    const signals = recorder();
    const receiveAndReply = (_, { signal }) => {
      signals.push(signal);
      return signals.items.length === 1 ? never() : "second";
    };
    const servers = await replicas(2, { receiveAndReply });
    const { group, stats } = await readyGroup(servers);
    expect(await group.ask(1, { idempotent: true, hedgeAfterMs: 100 })).toBe("second");
    await expect.poll(() => signals.items[0].aborted).toBe(true);
    expect(servers.map(({ seen }) => seen.items)).toEqual([[1], [1]]);
    expect(stats()).toMatchObject({
      hedges: 1,
      retries: 0,
      members: [{ pendingAsks: 0 }, { pendingAsks: 0 }],
    });
  });

  test("there is none after a quick answer, or with one member, and the caller's signal ends both attempts", async () => {
    const quick = await readyGroup(await replicas(2));
    await quick.group.ask(1, { idempotent: true, hedgeAfterMs: 30_000 });
    const lone = await readyGroup([await replica({ receiveAndReply: never })]);
    await failureOf(lone.group.ask(1, { idempotent: true, hedgeAfterMs: 1, timeoutMs: 50 }));
    expect([quick.stats().hedges, lone.stats().hedges]).toEqual([0, 0]);

    const servers = await replicas(2, { receiveAndReply: never });
    const { group } = await readyGroup(servers);
    const controller = new AbortController();
    const failure = failureOf(group.ask(1, { idempotent: true, hedgeAfterMs: 1, signal: controller.signal }));
    await Promise.all(servers.map(({ seen }) => seen.reach(1)));
    controller.abort("enough");
    expect(await failure).toMatchObject({ code: "ABORTED", delivery: "unknown", cause: "enough" });
  });

  test("it needs idempotent, and no key", async () => {
    const { group } = await readyGroup([await replica()]);
    expect((await failureOf(group.ask(1, { hedgeAfterMs: 5 }))).message).toContain("needs idempotent");
    const keyed = group.forKey("k").ask(1, { idempotent: true, hedgeAfterMs: 5 });
    expect((await failureOf(keyed)).message).toContain('Unknown option "hedgeAfterMs"');
  });
});

describe("picking and ejection", () => {
  const hangsOnWork = async () => {
    const server = await replica({
      receiveAndReply: (message) => (message === "work" ? never() : server.port),
    });
    return server;
  };
  const timeOut = (ref, count) => times(count, () => failureOf(ref.ask("work", { timeoutMs: 20 })));

  test("a member that holds its asks gets no more while others are free", async () => {
    const late = deferred();
    const servers = [
      await replica({ receiveAndReply: () => detached(late.promise) }),
      ...(await replicas(2)),
    ];
    const { group } = await readyGroup(servers);
    const held = [];
    for (let i = 0; i < 200; i++) {
      const before = group.members[0].pendingAsks;
      const reply = group.ask(i);
      if (group.members[0].pendingAsks > before) held.push(reply);
      else await reply;
    }
    expect(held).toHaveLength(1);
    late.resolve();
    await held[0];
  });

  test("five timeouts in a row eject a member for 5 s, and an answer starts the count again", async () => {
    const servers = [await hangsOnWork(), await replica()];
    const { group, stats } = await readyGroup(servers);
    const keyed = group.forKey(await keyOf(group, servers[0]));
    await timeOut(keyed, 4);
    await keyed.ask("where");
    await timeOut(keyed, 4);
    expect(group.members[0].state).toBe("ready");

    const last = timeOut(keyed, 1);
    vi.useFakeTimers({ toFake: ["setTimeout", "clearTimeout"] });
    onTestFinished(() => void vi.useRealTimers());
    await last;
    expect(stats()).toMatchObject({ ejections: 1, members: [{ state: "ejected" }, { state: "ready" }] });
    expect(await keyed.ask("where")).toBe(servers[1].port);
    vi.advanceTimersByTime(4999);
    expect(group.members[0].state).toBe("ejected");
    vi.advanceTimersByTime(1);
    vi.useRealTimers();
    expect(await keyed.ask("where")).toBe(servers[0].port);
  });

  test("the last member is never ejected, and an ejected one comes back when it is the last", async () => {
    const servers = [await hangsOnWork(), await hangsOnWork()];
    const { group, stats } = await readyGroup(servers);
    await timeOut(group.forKey(await keyOf(group, servers[0])), 5);
    await timeOut(group, 10);
    expect(stats()).toMatchObject({ ejections: 1, members: [{ state: "ejected" }, { state: "ready" }] });
    void servers[1].env.stop(servers[1].ref);
    expect(await group.ask("where")).toBe(servers[0].port);
  });

  test("a broken connection is one failure, however many asks it had, and five of them eject", async () => {
    const server = await hangsOnWork();
    const proxy = await proxyTo(server);
    const client = await createEnv();
    const group = client.groupRef("it", [`127.0.0.1:${proxy.port}`, (await replica()).address]);
    await statesBecome(group, ["ready", "ready"]);
    const keyed = group.forKey(await keyOf(group, server));
    for (let cuts = 1; cuts <= 5; cuts++) {
      await statesBecome(group, ["ready", "ready"]);
      const lost = times(10, () => failureOf(keyed.ask("work")));
      proxy.cut();
      await lost;
      expect(client.stats().groups[0].ejections).toBe(cuts === 5 ? 1 : 0);
    }
    await statesBecome(group, ["ejected", "ready"]);
  });
});
