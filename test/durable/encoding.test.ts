import { expect, test } from "vitest";
import { valueType } from "../../src/common/value-type.js";
import { Payloads } from "../../src/dialects/payloads.js";
import { Encoding, joinValues, splitValues } from "../../src/durable/encoding.js";

class Money {
  constructor(cents) {
    this.cents = cents;
  }
}
class Declined extends Error {}
class Point {
  x = 1;
}
const money = valueType("Money", {
  is: (value) => value instanceof Money,
  encode: ({ cents }) => cents,
  decode: (cents) => new Money(cents),
});
const classes = { types: [money], errors: [Declined] };
const encoding = new Encoding(classes);
const payloads = new Payloads({ maxDepth: 64, maxValues: 1e6, maxMessageBytes: 2 ** 24 }, classes);

/** These texts are in users' databases, so every release must read them. */
const FORMAT = [
  [{ b: [1.5, true, null], a: "é" }, '{"b":[1.5,true,null],"a":"é"}', undefined],
  [{ at: new Date(0), n: 1 }, '{"at":"1970-01-01T00:00:00.000Z","n":1}', '{"at":"Date"}'],
  [new Date(Number.NaN), "null", '"Date"'],
  [[1, undefined, -0, -Infinity], '[1,null,0,"-Infinity"]', '{"1":"undefined","2":"-0","3":"number"}'],
  [2n ** 70n, '"1180591620717411303424"', '"bigint"'],
  [new Map([["a", 1n]]), '[["a","1"]]', '["Map",{"0":{"1":"bigint"}}]'],
  [new Set(["a"]), '["a"]', '"Set"'],
  [Buffer.from("hi"), '"aGk="', '"Buffer"'],
  [new Uint16Array([1]), '"AQA="', '"Uint16Array"'],
  [new Uint8Array([1]).buffer, '"AQ=="', '"ArrayBuffer"'],
  ['a\0"\ud800', String.raw`"a\\u0000\\\"\\ud800"`, '"escaped"'],
  [{ "\0": 1 }, String.raw`[["\\u0000",1]]`, '["fields",{"0":{"0":"escaped"}}]'],
  [new Money(5), "5", '["valueType",null,"Money"]'],
  [new Money(5n), '"5"', '["valueType","bigint","Money"]'],
];

test.each(FORMAT)("%o is stored as %s", (value, json, note) => {
  expect(encoding.encode(value)).toEqual({ json, note });
  expect(encoding.decode({ json, note })).toStrictEqual(value);
});

test.each([
  new Point(),
  Object.assign(Object.create(null), { a: new Set([new Date(1), new Map([[{ k: 1n }, [Number.NaN]]])]) }),
  Object.assign(new Declined("no", { cause: new RangeError("why") }), { code: 7n }),
  JSON.parse('{"__proto__":{"a":1},"constructor":2,"":3}'),
  Object.defineProperty({}, "__proto__", { value: new Date(1), enumerable: true }),
  new DataView(new Uint8Array([1, 2, 3]).buffer, 1),
  new Date(8.64e15),
  undefined,
])("%o comes back as a message would", (value) => {
  const arrived = payloads.restore(payloads.snapshot(value, undefined));
  const row = joinValues(new Map([["v", encoding.encode(value)]]));
  const read = encoding.decode(splitValues(row).get("v"));
  expect(read).toEqual(arrived);
  expect(read?.constructor).toBe(arrived?.constructor);
});

test("what cannot be stored is named by its path", () => {
  const circle = { items: [] };
  circle.items.push(circle, circle);
  expect(() => encoding.encode({ a: [{ f() {} }] })).toThrow(
    "Cannot encode value.a[0].f: a function cannot be stored",
  );
  expect(() => encoding.encode({ at: /x/ })).toThrow(/value\.at: an instance of RegExp/);
  expect(() => encoding.encode(circle)).toThrow(/value\.items\[0\]: it refers back/);
});

test("a value past a limit is refused without being written out", () => {
  const nested = (depth, wrap) => Array.from({ length: depth }).reduce(wrap, 0);
  expect(encoding.encode(nested(64, (inner) => [inner])).json).toHaveLength(129);
  expect(() => encoding.encode(nested(65, (inner) => [inner]))).toThrow("at most 64 deep");
  expect(() => encoding.encode(nested(60, (inner) => [inner, inner]))).toThrow("more than 1 MiB");
  expect(() => encoding.encode("é".repeat(600_000))).toThrow("more than 1 MiB");
});

test("a note reaches no prototype, and one that cannot be followed is an error", () => {
  expect(encoding.decode({ json: "{}", note: '{"__proto__":{"toString":"Date"}}' })).toEqual({});
  expect(typeof Object.prototype.toString).toBe("function");
  expect(() => encoding.decode({ json: '"x"', note: '"Temporal"' })).toThrow('unknown kind "Temporal"');
  expect(() => new Encoding({}).decode(encoding.encode(new Money(1)))).toThrow('do not list "Money"');
});
