import { inspect } from "node:util";
import { methods } from "flintwire";
import { pino } from "pino";
import { expect, test } from "vitest";
import { connectedPair, failureOf, recorder } from "../support/envs.js";

const echo = { receiveAndReply: (message, { metadata }) => ({ ...message, ...metadata }) };

test("a method asks with its name as the type, through a ref, a group and a key", async () => {
  const { server, client, ref } = await connectedPair(echo);
  const group = client.groupRef("it", [server.address]);
  for (const callee of [ref, group, group.forKey("a")]) {
    const { add, name } = methods(callee);
    expect(await add({ n: 2 }, { metadata: { by: "me" } })).toEqual({ type: "add", n: 2, by: "me" });
    expect(await add({ type: "other" })).toEqual({ type: "add" });
    expect(await name()).toEqual({ type: "name" });
  }
});

test("the methods of sends have no reply", async () => {
  const got = recorder();
  const { ref } = await connectedPair({ receive: (message) => got.push(message) });
  expect(methods(ref, "send").note({ text: "hi" })).toBe(true);
  expect(await got.reach(1)).toEqual([{ type: "note", text: "hi" }]);
});

test("awaiting, printing or comparing the object sends nothing", async () => {
  const got = recorder();
  const { ref } = await connectedPair({ receiveAndReply: ({ type }) => got.push(type) });
  const it = methods(ref);
  expect(await it).toBe(it);
  expect([inspect(it), `${it}`, JSON.stringify(it)]).toEqual(["Methods(it)", "Methods(it)", '"Methods(it)"']);
  expect(() => expect({ it }).toEqual({ it: 1 })).toThrow("expected");
  const lines = [];
  const logger = pino({ base: null, timestamp: false }, { write: (line) => lines.push(JSON.parse(line)) });
  for (const value of [it, { it }]) logger.info(value);
  expect(lines).toEqual([{ level: 30 }, { level: 30, it: "Methods(it)" }]);
  expect([it.hasOwnProperty, it._isMockFunction]).toEqual([Object.prototype.hasOwnProperty, undefined]);
  expect(it.last).toBe(it.last);
  await it.last();
  expect(got.items).toEqual(["last"]);
});

test("what is not an object of fields is refused, and so is what is not a ref", async () => {
  const { ref } = await connectedPair(echo);
  class Money {
    #cents = 250;
    toJSON() {
      return this.#cents;
    }
  }
  for (const fields of [2, "text", null, [1], new Date(), new Map([[1, 2]]), new Money()]) {
    expect(await failureOf(methods(ref).add(fields))).toMatchObject({ code: "INVALID_OPTION" });
    expect(() => methods(ref, "send").add(fields)).toThrow("add() takes the message's fields as one object");
  }
  expect(() => methods(Promise.resolve(ref))).toThrow("a ref or a group");
  expect(() => methods(ref, "tell")).toThrow('"ask" or "send"');
});
