import { inPlaceOf } from "../../codec/errors.js";
import type { ByteReader, ByteWriter } from "../../common/bytes.js";
import {
  type Delivery,
  ERROR_CODES,
  ifPossible,
  isError,
  messageOf,
  RemoteError,
  RpcError,
} from "../../common/errors.js";
import { printable } from "../../common/text.js";

const DELIVERIES: readonly Delivery[] = ["not-handled", "unknown", "handled"];
/** The length of a shortened error text. At three bytes a character, it fits the smallest maxMessageBytes. */
const SHORT_TEXT = 250;
const MAX_CAUSES = 8;

/** Writes an RpcError. A peer that does not know its code reads it as REQUEST_FAILED. */
export function writeRpcError(writer: ByteWriter, error: RpcError, maxBytes: number): void {
  writer.u8(DELIVERIES.indexOf(error.delivery));
  writer.string(error.code);
  writer.string(error.message.slice(0, Math.max(SHORT_TEXT, Math.min(maxBytes / 8, 4000))));
}

export function readRpcError(reader: ByteReader, readCause?: () => unknown): RpcError {
  const delivery = DELIVERIES[reader.u8()] ?? "unknown";
  const sent = reader.string();
  const code = ERROR_CODES.find((each) => each === sent) ?? "REQUEST_FAILED";
  const message = printable(reader.string(), 4000);
  return new RpcError(code, message, { delivery, cause: readCause && ifPossible(readCause) });
}

/** Yields ever plainer copies of an error, so that it can be sent even if a field holds a socket or a function. */
export function* portableForms(error: Error, canTravel: (value: unknown) => boolean): Generator<unknown> {
  yield error;
  yield ifPossible(() => withoutUnportable(error, canTravel, MAX_CAUSES)) ?? error;
  const name = messageOf(error.name).slice(0, SHORT_TEXT / 5);
  yield new RemoteError({ name, message: messageOf(error).slice(0, SHORT_TEXT), stack: "" });
}

function withoutUnportable(value: unknown, canTravel: (value: unknown) => boolean, depth: number): unknown {
  if (canTravel(value)) return value;
  if (!isError(value) || depth === 0) return undefined;
  const copy = new RemoteError({
    name: value.name,
    message: value.message,
    stack: value.stack,
    cause: withoutUnportable(value.cause, canTravel, depth - 1),
    fields: Object.fromEntries(Object.entries(value).filter(([, field]) => canTravel(field))),
  });
  return inPlaceOf(value, copy);
}
