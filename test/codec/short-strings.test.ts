import { expect, test } from "vitest";
import { decode, failureOf, hex } from "./support.js";

const fixstr = (text: string) =>
  Buffer.concat([Buffer.of(0xa0 | Buffer.byteLength(text)), Buffer.from(text)]);

test("a short string is never taken for a like one that was read before", () => {
  const texts = [];
  for (let length = 0; length <= 31; length++) {
    texts.push("\0".repeat(length));
    for (let at = 0; at < length; at++) {
      for (const odd of ["\0", "b", "c", "\x7f", "é", "€"]) {
        const rest = length - at - Buffer.byteLength(odd);
        if (rest >= 0) texts.push("a".repeat(at) + odd + "a".repeat(rest));
      }
    }
  }
  // There are more texts than the cache has slots, and each is read again while it is there.
  const twice = texts.flatMap((text) => [text, text]);
  expect(twice.map((text) => decode(fixstr(text)))).toEqual(twice);
});

test("bad UTF-8 is refused each time that it comes", () => {
  for (let i = 0; i < 2; i++) expect(failureOf(() => decode(hex("a5 61616161ff"))).code).toBe("UNDECODABLE");
});
