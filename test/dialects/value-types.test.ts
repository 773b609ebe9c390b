import { methods, RpcEnv, RpcError, valueType } from "flintwire";
import { expect, test } from "vitest";
import { connectedPair, createEnv, failureOf } from "../support/envs.js";
import { Money, types } from "../threads/fixtures/money.js";
import { collect, fixture } from "../threads/fixtures/support.js";

const echo = { receiveAndReply: (message) => message };
const both = { server: { types }, client: { types } };
const centsOf = (money) => money instanceof Money && money.toJSON();

test("a value whose content is all private is refused, and the error points to the types option", async () => {
  const { ref } = await connectedPair(echo);
  expect(await failureOf(ref.ask({ price: new Money(1) }))).toMatchObject({
    code: "UNENCODABLE",
    message: expect.stringMatching(/message\.price: an instance of Money .* the types option/),
  });
  expect(await failureOf(ref.ask([methods(ref)]))).toMatchObject({ code: "UNENCODABLE" });
  const withFields = Object.assign(new Money(1), { currency: "EUR" });
  expect(await ref.ask([new (class Marker {})(), withFields])).toEqual([{}, { currency: "EUR" }]);
});

test("a listed class arrives whole: before there is a connection, at any depth, and in a stream", async () => {
  const { local } = await connectedPair(echo, both);
  const ref = (await createEnv({ types })).endpointRef(local.uri);
  expect(centsOf(await ref.ask(new Money(1)))).toBe(1);
  const { prices, stream } = await ref.ask({
    prices: new Map([["a", [new Money(2)]]]),
    stream: (async function* () {
      yield new Money(3);
    })(),
  });
  expect([...prices.get("a"), ...(await collect(stream))].map(centsOf)).toEqual([2, 3]);
});

test("a type comes before the built-in kinds, and may encode to another type", async () => {
  class Prices extends Set {}
  const prices = valueType("Prices", {
    is: (value) => value instanceof Prices,
    encode: (each) => [...each],
    decode: (list) => new Prices(list),
  });
  const options = { types: [...types, prices] };
  const { ref } = await connectedPair(echo, { server: options, client: options });
  const back = await ref.ask(new Prices([new Money(1)]));
  expect([back instanceof Prices, ...[...back].map(centsOf)]).toEqual([true, 1]);
});

test("a receiver that lacks the type, or cannot decode it, fails that message alone", async () => {
  const lacking = await connectedPair(echo, { client: { types } });
  expect(await failureOf(lacking.ref.ask(new Money(1)))).toMatchObject({
    code: "UNDECODABLE",
    delivery: "not-handled",
    message: expect.stringContaining('type "Money": the receiver\'s `types` do not list it'),
  });
  expect(await lacking.ref.ask(1)).toBe(1);

  const unreadable = await connectedPair({ receiveAndReply: () => new Money(1) }, { server: { types } });
  expect(await failureOf(unreadable.ref.ask(1))).toMatchObject({ code: "UNDECODABLE", delivery: "handled" });

  const halves = { types: [{ ...types[0], encode: () => 0.5 }] };
  const { ref } = await connectedPair(echo, { server: { types }, client: halves });
  expect((await failureOf(ref.ask(new Money(1)))).message).toContain('type "Money": Cents are whole');
});

test("an encode that throws, or never ends, fails the message", async () => {
  const failing = (encode) => connectedPair(echo, { client: { types: [{ ...types[0], encode }] } });
  const encoders = [() => JSON.parse("{"), (money) => money, () => new Money(1)];
  const errors = [];
  for (const encode of encoders) errors.push(await failureOf((await failing(encode)).ref.ask(new Money(1))));
  expect(errors.map(({ code }) => code)).toEqual(["UNENCODABLE", "UNENCODABLE", "LIMIT_EXCEEDED"]);
});

test("the Spark dialect refuses it", async () => {
  const { ref } = await connectedPair(echo, { server: { types }, client: { types, dialect: "spark" } });
  expect(await failureOf(ref.ask(new Money(1)))).toMatchObject({ code: "UNENCODABLE" });
});

test("a thread gets it in its data and in messages, if its module lists the type", async () => {
  const { server, client } = await connectedPair(echo, both);
  const till = server.setupIsolatedEndpoint("till", fixture("money.js"), { data: new Money(5) });
  for (const ref of [till, client.endpointRef(till.uri)]) {
    expect(centsOf(await ref.ask({ price: new Money(1) }))).toBe(6);
  }
  const bare = server.setupIsolatedEndpoint("bare", fixture("bare.js"));
  const error = await failureOf(bare.ask({ type: "sleep", price: new Money(1) }));
  expect(error).toMatchObject({ code: "UNDECODABLE", message: expect.stringContaining('"Money"') });
});

test("a group retries a message that holds one", async () => {
  let calls = 0;
  const incoming = (_, next) => (calls++ === 0 ? Promise.reject(new RpcError("OVERLOADED", "Busy")) : next());
  const options = { server: { types, interceptors: [{ incoming }] }, client: { types } };
  const [a, b] = [await connectedPair(echo, options), await connectedPair(echo, options)];
  const group = a.client.groupRef("it", [a.server.address, b.server.address]);
  await expect.poll(() => group.members.map(({ state }) => state)).toEqual(["ready", "ready"]);
  expect([centsOf(await group.ask(new Money(1))), calls]).toEqual([1, 2]);
});

test("a type that is incomplete or listed twice is refused", async () => {
  expect(() => valueType("Money", { is: () => true, encode: String })).toThrow("option decode");
  for (const bad of [[Money], [...types, ...types]]) {
    expect(await failureOf(RpcEnv.create({ types: bad }))).toMatchObject({ code: "INVALID_OPTION" });
  }
});

test("too many rows give an error that names the option, and a stream as the better way", async () => {
  const { ref } = await connectedPair(echo);
  const rows = Array.from({ length: 200_000 }, (_, id) => ({ id, name: "a", price: 1, stock: 2 }));
  expect((await failureOf(ref.ask(rows))).message).toMatch(/maxValues \(1000000\)\. Raise .* as a stream/);
});
