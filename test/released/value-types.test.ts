import { expect, test } from "vitest";
import { connect, DIRECTIONS } from "./support/pairs.js";

const typesOf = ({ valueType }) => [
  valueType("URL", { is: (value) => value instanceof URL, encode: String, decode: (text) => new URL(text) }),
];

test.each(DIRECTIONS)("a value type travels both ways when $direction", async (pairing) => {
  const { ref } = await connect(
    pairing,
    { receiveAndReply: ({ url }) => new URL("b", url) },
    { server: { types: typesOf(pairing.serving) }, client: { types: typesOf(pairing.calling) } },
  );
  expect(await ref.ask({ url: new URL("file:///a/") })).toEqual(new URL("file:///a/b"));
});
