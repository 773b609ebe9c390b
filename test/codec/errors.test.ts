import { types } from "node:util";
import { expect, test } from "vitest";
import { RemoteError, RpcError } from "../../src/common/errors.js";
import { codecWith, encode, failureOf, roundTrip } from "./support.js";

let constructed = 0;

class QuotaError extends Error {
  readonly code = "QUOTA";
  constructor(message: string, options?: ErrorOptions) {
    super(message, options);
    constructed++;
  }
}
class DiskQuotaError extends QuotaError {}

const listing = codecWith({ errors: [QuotaError, RangeError, RpcError] });

test("an error that is not listed is a RemoteError with its name, message, fields, cause and stack", () => {
  const original = Object.assign(new TypeError("bad", { cause: new Error("root") }), { at: [1n] });
  const error = roundTrip(original);
  expect(error).toBeInstanceOf(RemoteError);
  expect(error).toMatchObject({ name: "TypeError", message: "bad", at: [1n], stack: original.stack });
  expect(error.cause).toBeInstanceOf(RemoteError);
  expect(error.cause).toMatchObject({ message: "root" });
  expect(Object.keys(error)).toEqual(["at"]);
});

test("a listed class is rebuilt without running its constructor, though it never set its name", () => {
  const original = new QuotaError("full", { cause: new RangeError("too many") });
  const before = constructed;
  const error = listing.roundTrip(original);
  expect(constructed).toBe(before);
  expect(error).toBeInstanceOf(QuotaError);
  expect(types.isNativeError(error)).toBe(true);
  expect(error).toMatchObject({ code: "QUOTA", message: "full", stack: original.stack });
  expect(error.cause).toBeInstanceOf(RangeError);
});

test("a subclass arrives as the nearest listed class", () => {
  const original = new DiskQuotaError("full");
  expect(listing.roundTrip(original).constructor).toBe(QuotaError);
  expect(codecWith({ errors: [QuotaError, DiskQuotaError] }).roundTrip(original).constructor).toBe(
    DiskQuotaError,
  );
});

test("an error relayed by an env that does not list it is found by its name", () => {
  expect(listing.roundTrip(roundTrip(new RangeError("far")))).toBeInstanceOf(RangeError);
});

test("an RpcError never arrives as one, and never invites a retry", () => {
  const error = listing.roundTrip(new RpcError("OVERLOADED", "busy"));
  expect(error).toBeInstanceOf(RemoteError);
  expect(error).toMatchObject({ name: "RpcError", code: "OVERLOADED", delivery: "handled" });
});

test("an AggregateError keeps its list, and a DOMException its name", () => {
  expect(roundTrip(new AggregateError([new Error("one")])).errors).toMatchObject([{ message: "one" }]);
  expect(roundTrip(new DOMException("stop", "AbortError"))).toMatchObject({
    name: "AbortError",
    message: "stop",
  });
});

test("a field named __proto__ does not change the error's class", () => {
  const original = Object.defineProperty(new Error("x"), "__proto__", { value: { a: 1 }, enumerable: true });
  const error = roundTrip(original);
  expect(error).toBeInstanceOf(RemoteError);
  expect(Object.entries(error)).toEqual([["__proto__", { a: 1 }]]);
});

test("a bad field or a circular cause is named", () => {
  const error = Object.assign(new Error("x"), { retry: () => {} });
  expect(failureOf(() => encode({ error })).message).toContain("message.error.retry: a function");
  const circular = new Error("x");
  circular.cause = circular;
  expect(failureOf(() => encode(circular)).message).toContain("message.cause: it refers back");
});
