import { detached, valueType } from "flintwire";
import { expect, test } from "vitest";
import { deferred, failureOf } from "../../support/envs.js";
import { durableCluster, eventually, scripted } from "../support.js";

const MiB = 1024 * 1024;
const codeOf = (action) => {
  try {
    action();
  } catch (error) {
    return error.code;
  }
};

export function storageTests(makeStore) {
  test("values, entries and alarms are there for the key's next host", async () => {
    class Money {
      constructor(cents) {
        this.cents = cents;
      }
    }
    const money = valueType("Money", {
      is: (value) => value instanceof Money,
      encode: ({ cents }) => cents,
      decode: (cents) => new Money(cents),
    });
    const { run, first, host, message } = await scripted(await makeStore(), { env: { types: [money] } });
    const value = {
      z: new Date(5),
      a: new Map([[1n, Buffer.from("hi")]]),
      text: "\0\ud800'\\",
      m: new Money(7n),
    };
    const key = "'; DROP TABLE keys; --\0é";
    const later = new Date(Date.now() + 3_600_000);
    await run((storage) => {
      storage.value("v").set(value);
      storage.value("__proto__").set(1);
      storage.map("m'").set(key, value);
      storage.setAlarm(key, later, message(Object));
    }, key);
    await first.env.shutdown();
    await host();

    const read = await run(async (storage) => {
      const [v, proto] = [storage.value("v").get(), storage.value("__proto__").get()];
      return [v, proto, await storage.map("m'").get(key), storage.getAlarm(key)];
    }, key);
    expect(read).toStrictEqual([value, 1, value, later]);
    expect(Object.keys(read[0])).toEqual(Object.keys(value));
  });

  test("a write takes the value as it is then, and a read gives a copy", async () => {
    const { run, valuesOf } = await scripted(await makeStore());
    const read = await run((storage) => {
      const [cart, items] = [storage.value("cart"), ["tea"]];
      cart.set(items);
      items.push("after the write");
      cart.get().push("in the copy");
      return cart.get();
    });
    expect(read).toEqual(["tea"]);
    expect(await valuesOf("k")).toEqual({ cart: ["tea"] });
    await run((storage) => storage.value("cart").delete());
    expect(await valuesOf("k")).toEqual({});
  });

  test("a handler that only reads touches no database, and a key that never wrote has no row", async () => {
    const { run, first, stored } = await scripted(await makeStore());
    const read = async (storage) => {
      storage.value("v").delete();
      storage.map("m").delete("a");
      storage.deleteAlarm("a");
      return [storage.value("v").get(), await storage.map("m").get("a"), await storage.map("m").list()];
    };
    expect(await run(read)).toEqual([undefined, undefined, []]);
    await run(read);
    const methods = first.way.calls.map(({ method }) => method).filter((method) => method !== "listAlarms");
    expect(methods).toEqual(["load"]);
    expect(await stored("k")).toBeUndefined();
  });

  test.each(["committed", "not yet committed", "half committed"])(
    "a map lists in the order of code points, with its entries %s",
    async (stage) => {
      const { run } = await scripted(await makeStore());
      const keys = [
        "",
        "B",
        "a",
        "a\0",
        "a/1",
        "a/2",
        "ab",
        "é",
        "\ud7ff",
        "\uffff",
        "\u{10000}",
        "\u{10ffff}",
      ];
      const early = (map) => {
        for (const key of [...keys.slice(0, 6), "a/0", "a/3", "A"].reverse()) map.set(key, "old");
      };
      const late = (map) => {
        for (const key of keys) if (key !== "B") map.set(key, key);
        for (const key of ["a/0", "a/3", "A"]) map.delete(key);
      };
      const steps = [early, late];
      const committed = steps.splice(0, { committed: 2, "half committed": 1 }[stage] ?? 0);
      for (const step of committed) await run((storage) => step(storage.map("m")));
      const queries = [
        [{}, keys],
        [{ limit: 2 }, ["", "B"]],
        [{ prefix: "a/", limit: 2 }, ["a/1", "a/2"]],
        [{ prefix: "a", after: "a", limit: 2 }, ["a\0", "a/1"]],
        [{ prefix: "a", reverse: true, after: "ab", limit: 3 }, ["a/2", "a/1", "a\0"]],
        [{ prefix: "a/", after: "z" }, []],
        [{ prefix: "\ud7ff" }, ["\ud7ff"]],
        [{ prefix: "\u{10ffff}" }, ["\u{10ffff}"]],
        [{ reverse: true, limit: 3 }, keys.slice(-3).reverse()],
      ];
      const lists = await run((storage) => {
        for (const step of steps) step(storage.map("m"));
        return Promise.all(queries.map(([options]) => storage.map("m").list(options)));
      });
      expect(lists).toEqual(queries.map(([, found]) => found.map((key) => [key, key === "B" ? "old" : key])));
    },
  );

  test("a list that is too long to be whole is an error, and can be read in pages", async () => {
    const { run } = await scripted(await makeStore());
    await run((storage) => {
      for (let i = 0; i <= 10_000; i++) storage.map("m").set(String(100_000 + i), i);
    });
    expect((await failureOf(run((storage) => storage.map("m").list()))).message).toMatch(/in pages/);
    expect(await run((storage) => storage.map("m").list({ after: "109999" }))).toEqual([["110000", 10_000]]);
  });

  test("clear deletes all of a key and nothing of another, and leaves no row", async () => {
    const { run, stored, store, scope, message } = await scripted(await makeStore());
    const fill = (storage) => {
      storage.value("v").set(1);
      storage.map("m").set("a", 1);
      storage.setAlarm("a", Date.now() + 3_600_000, message(Object));
    };
    const read = async (storage) => {
      const map = storage.map("m");
      return [storage.value("v").get(), await map.get("a"), await map.list(), storage.getAlarm("a")];
    };
    await Promise.all(["k", "refilled", "other"].map((key) => run(fill, key)));
    const cleared = await run((storage) => {
      storage.clear();
      return read(storage);
    });
    await run((storage) => {
      storage.clear();
      storage.map("m").set("b", 2);
    }, "refilled");

    expect(cleared).toEqual([undefined, undefined, [], undefined]);
    expect(await run(read, "refilled")).toEqual([undefined, undefined, [["b", 2]], undefined]);
    expect(await stored("k")).toBeUndefined();
    expect(await store.state.listMaps(scope, "k")).toEqual([]);
    expect((await store.state.listAlarms(scope, { limit: 9 })).map(({ key }) => key)).toEqual(["other"]);
    await run(fill);
    expect((await run(read)).slice(0, 3)).toEqual([1, 1, [["a", 1]]]);
  });

  test("a bad value, a bad name and each limit throw at the write, and harm nothing", async () => {
    const { run, made, valuesOf, message } = await scripted(await makeStore());
    const big = "x".repeat(MiB - 2);
    const codes = await run((storage, { self }) => [
      codeOf(() => storage.value("v").set({ f() {} })),
      codeOf(() => storage.map("m").set("a", self)),
      codeOf(() => storage.log("l").append(`${big}x`)),
      codeOf(() => storage.value("")),
      codeOf(() => storage.map("m").set("x".repeat(513), 1)),
      codeOf(() => storage.map("m").set("\ud800", 1)),
      codeOf(() => storage.setAlarm("a", new Date(Number.NaN), message(Object))),
      codeOf(() => storage.log("l", { keep: 0 })),
    ]);
    expect(codes).toEqual([
      "UNENCODABLE",
      "UNENCODABLE",
      "LIMIT_EXCEEDED",
      ...Array(5).fill("INVALID_OPTION"),
    ]);

    const fitting = (write) => (storage) => {
      let count = 0;
      while (count < 20_000 && !codeOf(() => write(storage, String(count)))) count++;
      return count;
    };
    const alarm = message(Object);
    expect(await run(fitting((storage, name) => storage.value(name).set(big)))).toBe(3);
    expect(await run(fitting((storage, name) => storage.map("m").set(name, big)))).toBe(15);
    expect(await run(fitting((storage, name) => storage.setAlarm(name, 8e15, alarm)))).toBe(10_000);
    expect(Object.keys(await valuesOf("k"))).toEqual(["0", "1", "2"]);
    expect(made).toEqual(["k"]);
  });

  test("a write from a timer, from detached work or from another key throws, even while a handler waits", async () => {
    const [storages, codes, fired] = [{}, [], deferred()];
    const write = (key) => codes.push(codeOf(() => storages[key].value("stray").set(1)));
    const { it, host, valuesOf } = await durableCluster(await makeStore(), (key, { storage }) => {
      storages[key] = storage;
      return {
        receiveAndReply: {
          detach: () => detached(fired.promise.then(() => write(key))),
          other: () => write("k"),
          async wait() {
            await it.forKey("other").ask({ type: "other" });
            setTimeout(fired.resolve);
            await eventually(() => expect(codes).toHaveLength(2));
            storage.value("own").set(1);
          },
        },
      };
    });
    await host();
    await Promise.all([it.forKey("k").ask({ type: "detach" }), it.forKey("k").ask({ type: "wait" })]);
    write("k");
    expect(codes).toEqual(Array(3).fill("INVALID_OPTION"));
    expect(await valuesOf("k")).toEqual({ own: 1 });
  });

  test("the factory and the hooks may write, and onStop does so before the key moves", async () => {
    const { it, host } = await durableCluster(await makeStore(), async (_key, { storage }) => {
      const steps = storage.value("steps");
      const note = (step) => steps.set([...(steps.get() ?? []), step]);
      await storage.map("m").get("a");
      note("factory");
      return {
        onStart: () => note("onStart"),
        onError: () => note("onError"),
        onStop: () => note("onStop"),
        receiveAndReply: { steps: () => steps.get(), fail: () => Promise.reject(new Error("no")) },
      };
    });
    const first = await host();
    await failureOf(it.forKey("k").ask({ type: "fail" }));
    await first.env.shutdown();
    await host();
    const steps = await it.forKey("k").ask({ type: "steps" });
    expect(steps).toEqual(["factory", "onStart", "onError", "onStop", "factory", "onStart"]);
  });

  test("a start that fails stores nothing of the step that threw, and the next message tries again", async () => {
    const failures = ["factory", "onStart", "concurrency"];
    const { it, host, valuesOf } = await durableCluster(await makeStore(), (_key, { storage }) => {
      const failure = failures.shift();
      const step = (name) => {
        if (failure !== name) return;
        storage.value(name).set(1);
        throw new Error(name);
      };
      step("factory");
      const concurrency = failure === "concurrency" ? 2 : 1;
      return { concurrency, onStart: () => step("onStart"), receiveAndReply: () => "up" };
    });
    await host();
    for (const cause of [...failures]) {
      const error = await failureOf(it.forKey("k").ask(0));
      expect(error).toMatchObject({ code: "START_FAILED", message: expect.stringContaining(cause) });
    }
    expect(await it.forKey("k").ask(0)).toBe("up");
    expect(await valuesOf("k")).toEqual({});
  });

  test("a read that fails is tried again", async () => {
    const { run, first } = await scripted(await makeStore());
    const broken = () => Promise.reject(new Error("connection lost"));
    first.way.once("load", broken);
    await run((storage) => storage.map("m").set("a", 1));
    first.way.once("getEntries", broken);
    expect(await run((storage) => storage.map("m").get("a"))).toBe(1);
    expect([first.way.count("load"), first.way.count("getEntries")]).toEqual([2, 2]);
  });
}
