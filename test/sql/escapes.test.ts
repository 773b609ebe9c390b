import fc from "fast-check";
import { expect, test } from "vitest";
import { escapeText, unescapeText } from "../../src/sql/format.js";

const texts = fc.string({ unit: fc.constantFrom("\0", "\x01", "\x02", "\x03", "a", "\uffff", "😀") });
const compareBytes = (a, b) => Buffer.compare(Buffer.from(a), Buffer.from(b));

test("an escaped text has no U+0000, reads back, and keeps its order and its prefixes", () => {
  fc.assert(
    fc.property(texts, texts, (a, b) => {
      expect(escapeText(a)).not.toContain("\0");
      expect(unescapeText(escapeText(a))).toBe(a);
      expect(compareBytes(escapeText(a), escapeText(b))).toBe(compareBytes(a, b));
      expect(escapeText(a).startsWith(escapeText(b))).toBe(a.startsWith(b));
    }),
    { numRuns: 2000 },
  );
});
