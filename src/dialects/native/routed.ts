import type { Routed } from "../../calls/ask.js";
import { isMisplaced } from "../../calls/retry-rule.js";
import type { ByteReader, ByteWriter } from "../../common/bytes.js";
import { RpcError, type RpcErrorCode } from "../../common/errors.js";
import { InboxMessage, type MessageSource } from "../../dispatch/inbox-message.js";

// The "routing" capability: what a call of a group or a key says beside its message.

const Flag = { send: 1, idempotencyKey: 2 } as const;
/** How many refused runs of ordered calls to remember: twice the most shards, since a sender soon starts a new run. */
const MAX_REFUSED_SEQUENCES = 32_768;

export function writeRouted(writer: ByteWriter, { isSend, sequence, idempotencyKey }: Routed): void {
  writer.u8((isSend ? Flag.send : 0) | (idempotencyKey === undefined ? 0 : Flag.idempotencyKey));
  writer.i32(sequence);
  if (idempotencyKey !== undefined) writer.string(idempotencyKey);
}

/** Reads what `writeRouted` wrote, and makes the message that it describes. */
export function readRouted(source: MessageSource, endpoint: string, body: ByteReader): InboxMessage {
  const flags = body.u8();
  const message = new InboxMessage(source, endpoint, flags & Flag.send ? "send" : "ask");
  message.sequence = body.i32();
  message.owesAnswer = !message.wantsReply;
  if (flags & Flag.idempotencyKey) message.idempotencyKey = body.string();
  return message;
}

/**
 * One peer's sequences (runs of ordered calls) in which a call came to the wrong env. Their later calls are refused
 * too, to keep order.
 */
export class RefusedSequences {
  readonly #codes = new Map<number, RpcErrorCode>();

  note({ sequence }: InboxMessage, { code, delivery }: RpcError): void {
    if (!sequence || delivery !== "not-handled" || !isMisplaced(code)) return;
    this.#codes.set(sequence, code);
    if (this.#codes.size > MAX_REFUSED_SEQUENCES)
      this.#codes.delete(this.#codes.keys().next().value as number);
  }

  refusalFor({ sequence }: InboxMessage): RpcError | undefined {
    const code = sequence ? this.#codes.get(sequence) : undefined;
    return code && new RpcError(code, "An earlier call was refused here, and this one must not overtake it");
  }
}
