import { expect, test } from "vitest";
import { ShapeTable } from "../../src/codec/index.js";
import { ByteReader } from "../../src/common/bytes.js";
import { decode, encode, failureOf, hex, roundTrip, sync } from "./support.js";

const RECORD_TAG = hex("d510");

function sendsUntilRecord(value: object, shapes: ShapeTable, between = () => {}) {
  for (let sends = 1; sends <= 5000; sends++) {
    if (encode(value, shapes).includes(RECORD_TAG)) return sends;
    between();
  }
  return Infinity;
}

test("keys seen twice become a shape, which is defined outside the payload", () => {
  const shapes = new ShapeTable(16);
  expect(encode({ a: 1, b: 2 }, shapes)).toEqual(hex("82 a161 01 a162 02"));
  expect(encode({ a: 1, b: 2 }, shapes)).toEqual(hex("93 d5100000 01 02"));
  const receiver = new ShapeTable(16);
  expect(failureOf(() => decode(hex("93 d5100000 01 02"), receiver)).code).toBe("UNDECODABLE");
  receiver.readDefinitions(new ByteReader(hex("0001 02 0161 0162")));
  expect(decode(hex("93 d5100000 01 02"), receiver)).toEqual({ a: 1, b: 2 });
});

test("an inherited field does not travel, even if it would complete a shape", () => {
  const shapes = new ShapeTable(16);
  sendsUntilRecord({ a: 1, b: 2 }, shapes);
  const child = Object.assign(Object.create({ b: 2 }), { a: 1 });
  for (let i = 0; i < 3; i++) expect(roundTrip(child, shapes)).toEqual({ a: 1 });
});

test("payloads keep their keys when others are dropped or overtake them", () => {
  const sender = new ShapeTable(64);
  const receiver = new ShapeTable(64);
  const values = [{ a: 1 }, { a: 1, b: 2 }, { b: 1, a: 2 }, { a: 1, c: 2 }];
  const payloads = values.map((value) => {
    encode(value, sender);
    const payload = encode(value, sender);
    sync(sender, receiver);
    return payload;
  });
  expect(receiver.count).toBe(4);
  for (const index of [3, 0, 2]) {
    expect(JSON.stringify(decode(payloads[index] as Buffer, receiver))).toBe(JSON.stringify(values[index]));
  }
});

test("a shape reads the same before and after it is compiled", () => {
  const shapes = new ShapeTable(16);
  for (let i = 0; i < 1000; i++) {
    const value = { "content-type": i, constructor: "x", class: { source: [i], depth: null } };
    expect(JSON.stringify(roundTrip(value, shapes))).toBe(JSON.stringify(value));
  }
  expect(shapes.count).toBe(2);
});

test("a full table sends objects as maps", () => {
  const shapes = new ShapeTable(1);
  expect(sendsUntilRecord({ a: 1 }, shapes)).toBe(2);
  expect(sendsUntilRecord({ b: 1 }, shapes)).toBe(Infinity);
  expect(roundTrip({ b: 1 }, shapes)).toEqual({ b: 1 });
});

test("dictionaries, even ones sent several times, leave room for a shape in real use", () => {
  const shapes = new ShapeTable(256);
  let next = 0;
  for (; next < 5000; next++) for (let i = 0; i < 5; i++) encode({ [`user${next}`]: 1 }, shapes);
  expect(shapes.count).toBeLessThanOrEqual(64);
  const sends = sendsUntilRecord(
    { type: "add", n: 1 },
    shapes,
    () => void encode({ [`user${next++}`]: 1 }, shapes),
  );
  expect(sends).toBeLessThan(20);
});

test("a table is capped in bytes, and a receiver accepts all of it", () => {
  const sender = new ShapeTable(10_000);
  for (let shape = 0; shape < 40; shape++) {
    const keys = Array.from({ length: 64 }, (_, i) => `k${shape}_${i}`.padEnd(64, "x"));
    for (let i = 0; i < 256; i++) sender.shapeFor(keys);
  }
  expect(sender.count).toBe(31);
  expect(sync(sender, new ShapeTable(10_000))).toBeLessThanOrEqual(128 * 1024 + 2);
});

test("a receiver refuses definitions past either cap", () => {
  const tooMany = new ByteReader(hex("0002 010161 010162"));
  expect(failureOf(() => new ShapeTable(1).readDefinitions(tooMany)).code).toBe("LIMIT_EXCEEDED");
  const tooLarge = new ByteReader(hex(`0fff ${`01 40${"61".repeat(64)}`.repeat(0xfff)}`));
  expect(failureOf(() => new ShapeTable(10_000).readDefinitions(tooLarge)).code).toBe("LIMIT_EXCEEDED");
});

test.each(["__proto__", "", "1000", 'a": 1, "b', "a\n"])("a receiver refuses the field name %j", (key) => {
  const bytes = Buffer.concat([Buffer.of(0, 1, 1, key.length), Buffer.from(key)]);
  expect(failureOf(() => new ShapeTable(8).readDefinitions(new ByteReader(bytes))).code).toBe("UNDECODABLE");
});

test("a record with the wrong number of values is refused", () => {
  const shapes = new ShapeTable(8);
  shapes.readDefinitions(new ByteReader(hex("0001 01 0161")));
  expect(failureOf(() => decode(hex("93 d5100000 01 02"), shapes)).code).toBe("UNDECODABLE");
});
