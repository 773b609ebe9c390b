import assert from "node:assert/strict";
import { Readable } from "node:stream";
import { RpcError } from "flintwire";
import { Event } from "./journal.js";

/** Streams that this process has offered, and that have been neither finished nor released. */
export const openSources = new Set();

// A stream's items follow from its message, so that both ends know what a whole one is.
const lengthOf = ({ number }) => number % 23;
const failsAt = ({ number }) => (number % 7 === 0 ? number % 5 : -1);

function itemOf({ life, number }, index) {
  if (number % 2 === 0) return { life, number, index };
  return Buffer.alloc(1 + (((number + index) * 7919) % 9000), `${life}:${number}:${index};`);
}

export function produce(message) {
  function* items() {
    for (let index = 0; index < lengthOf(message); index++) {
      if (index === failsAt(message)) throw new Error("planned");
      yield itemOf(message, index);
    }
  }
  const source = Readable.from(items());
  openSources.add(source);
  return source.on("close", () => openSources.delete(source));
}

/** Throws unless the stream is whole, or is a true beginning and then an error. It may leave early. */
export async function consume(stream, message, journal) {
  const { life, number } = message;
  let count = 0;
  try {
    for await (const item of stream) {
      assert.deepEqual(item, itemOf(message, count), `Stream ${life}:${number} has a wrong item`);
      if (++count === 3 && number % 11 === 0) return;
    }
  } catch (error) {
    if (!(error instanceof RpcError) && error.message !== "planned") throw error;
    return journal.add(Event.brokenStream, life, number);
  }
  assert.equal(count, lengthOf(message), `Stream ${life}:${number} ended short, without an error`);
  journal.add(Event.wholeStream, life, number);
}
