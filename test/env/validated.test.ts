import { isRef, validated } from "flintwire";
import * as v from "valibot";
import { describe, expect, test } from "vitest";
import { z } from "zod";
import { connectedPair, failureOf, recorder } from "../support/envs.js";

const libraries = {
  zod: {
    strict: z.strictObject({
      tags: z.array(z.object({ id: z.number() })),
      age: z.string().transform(Number),
    }),
    slow: z.object({ name: z.string().refine(async (name) => name !== "taken", "is taken") }),
    tagged: z.object({ type: z.literal("a") }),
  },
  valibot: {
    strict: v.strictObject({
      tags: v.array(v.object({ id: v.number() })),
      age: v.pipe(v.string(), v.transform(Number)),
    }),
    slow: v.objectAsync({
      name: v.pipeAsync(
        v.string(),
        v.checkAsync(async (name) => name !== "taken", "is taken"),
      ),
    }),
    tagged: v.object({ type: v.literal("a") }),
  },
};

describe.each(Object.entries(libraries))("validated with %s", (_, schemas) => {
  test("a strict schema passes, and the handler gets its output", async () => {
    const { ref } = await connectedPair({ receiveAndReply: { create: validated(schemas.strict, (m) => m) } });
    expect(await ref.ask({ type: "create", tags: [], age: "3" })).toEqual({ tags: [], age: 3 });
  });

  test("a bad message is refused with its path, before the handler runs", async () => {
    const ran = [];
    const create = validated(schemas.strict, (m) => ran.push(m));
    const { ref, local } = await connectedPair({ receiveAndReply: { create } });
    for (const target of [ref, local]) {
      const error = await failureOf(target.ask({ type: "create", tags: [{ id: 1 }, { id: "x" }], age: "3" }));
      expect(error).toMatchObject({ name: "RpcError", code: "INVALID_MESSAGE", delivery: "not-handled" });
      expect(error.message).toContain("tags.1.id: ");
      expect(error.cause.issues.map((issue) => issue.path)).toEqual([["tags", 1, "id"]]);
      const extra = await failureOf(target.ask({ type: "create", tags: [], age: "3", admin: true }));
      expect(extra.message).toContain("admin");
    }
    expect(ran).toEqual([]);
  });

  test("an asynchronous schema is awaited", async () => {
    const { ref } = await connectedPair({
      receiveAndReply: { name: validated(schemas.slow, (m) => m.name) },
    });
    expect(await ref.ask({ type: "name", name: "free" })).toBe("free");
    expect((await failureOf(ref.ask({ type: "name", name: "taken" }))).message).toContain("name: is taken");
  });

  test("a handler that takes every message shows the schema its type", async () => {
    const { ref } = await connectedPair({ receiveAndReply: validated(schemas.tagged, (m) => m.type) });
    expect(await ref.ask({ type: "a" })).toBe("a");
    expect((await failureOf(ref.ask({ type: "b" }))).code).toBe("INVALID_MESSAGE");
  });

  test("a bad send comes back to its sender as a dead letter", async () => {
    const letters = recorder();
    const { ref } = await connectedPair(
      { receive: { create: validated(schemas.strict, () => {}) } },
      { client: { onDeadLetter: letters.push } },
    );
    ref.send({ type: "create", tags: 1 });
    const [letter] = await letters.reach(1);
    expect(letter).toMatchObject({
      message: { type: "create", tags: 1 },
      error: { code: "INVALID_MESSAGE" },
    });
  });
});

test("something that is not a schema is refused by name", () => {
  expect(() => validated({}, () => {})).toThrow(/schema of validated\(\): expected a Standard Schema/);
});

test("isRef lets a schema take a ref, and refuse what only looks like one", async () => {
  const register = validated(z.object({ worker: z.custom(isRef) }), ({ worker }) => worker.ask("name"));
  const { client, ref } = await connectedPair({ receiveAndReply: { register } });
  const worker = client.setupEndpoint("worker", { receiveAndReply: () => "first" });
  expect(await ref.ask({ type: "register", worker })).toBe("first");
  const lookalike = { name: worker.name, uri: worker.uri };
  expect(await failureOf(ref.ask({ type: "register", worker: lookalike }))).toMatchObject({
    code: "INVALID_MESSAGE",
    cause: { issues: [{ path: ["worker"] }] },
  });
});
