import { expect, test } from "vitest";
import { isLoopback } from "../../src/common/address.js";

test("loopback is known in every spelling, and nothing else is taken for it", () => {
  const loopback = ["127.0.0.1", "127.9.9.9", "::1", "0:0:0:0:0:0:0:1", "::ffff:127.0.0.1", "::FFFF:7f00:1"];
  const others = ["0.0.0.0", "::", "::ffff:10.0.0.1", "::ffff:7f:1", "::7f00:1", "127.0.0.1.example", ""];
  expect([...loopback, ...others].filter(isLoopback)).toEqual(loopback);
});
