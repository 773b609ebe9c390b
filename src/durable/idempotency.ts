import { messageOf, RpcError } from "../common/errors.js";
import { stopStreamsIn } from "../common/reply-streams.js";
import { quote } from "../common/text.js";
import type { KeyHandle } from "../dispatch/family-setup.js";
import type { InboxMessage } from "../dispatch/inbox-message.js";
import { DetachedReply, Refusal } from "../dispatch/outcomes.js";
import type { KeyState } from "./key-state.js";
import { isIdempotencyKey, REPLY_LIFETIME_MS } from "./limits.js";
import { storeFailed } from "./shard.js";
import type { Encoded, StoredReply } from "./store.js";
import type { Ending } from "./writer.js";

type Lookup = Promise<StoredReply | undefined>;

const LOOK_AHEAD = 255;

interface Attempt {
  readonly fingerprint: string;
  /** Settles when the reply has been committed, or the attempt has failed. */
  readonly reply: Promise<Encoded>;
}

/** Runs each of one key's asks that has an idempotency key at most once, and gives its repeats the same reply. */
export class Idempotency {
  readonly #state: KeyState;
  readonly #handle: KeyHandle;
  /** The attempts that have let the next message start, and are not committed yet, by idempotency key. */
  readonly #unfinished = new Map<string, Attempt>();
  /** Early lookups of stored replies for asks still in the inbox. An ask removes its own, so none can go stale. */
  #ahead = new Map<string, Lookup>();

  constructor(state: KeyState, handle: KeyHandle) {
    this.#state = state;
    this.#handle = handle;
  }

  async once(message: InboxMessage, content: unknown, run: (ending: Ending) => unknown): Promise<unknown> {
    const state = this.#state;
    const { encoding } = state.database;
    const idempotencyKey = message.idempotencyKey as string;
    if (!isIdempotencyKey(idempotencyKey)) {
      const text = "Invalid option idempotencyKey: it must be well-formed text of 1 to 512 bytes";
      throw new Refusal("INVALID_OPTION", text);
    }
    const fingerprint = refusing("message", "not-handled", () => encoding.fingerprint(content));
    const first = this.#unfinished.get(idempotencyKey);
    const stored = first ? undefined : await this.#lookUp(idempotencyKey);
    const earlier = first ?? (stored && stored.expiresAt > Date.now() ? stored : undefined);
    if (earlier && earlier.fingerprint !== fingerprint) {
      const text = `Idempotency key ${quote(idempotencyKey)} has already been used with another message`;
      throw new Refusal("INVALID_OPTION", text);
    }
    if (first) return new DetachedReply(first.reply.then((reply) => encoding.decode(reply)));
    if (earlier) return encoding.decode(earlier.reply as Encoded);
    if (state.failure) throw state.failure;

    let reply: Encoded;
    const outcome = await run({
      succeeded: (value) => {
        reply = refusing("reply", "handled", () => encoding.encode(value), value);
        state
          .write()
          .addReply({ idempotencyKey, fingerprint, reply, expiresAt: Date.now() + REPLY_LIFETIME_MS });
      },
    });
    if (outcome instanceof DetachedReply) {
      const committed = outcome.promise.then(
        () => reply,
        (thrown: unknown) => {
          // An abort is only the first caller's failure, so a repeat gets STORE_FAILED, which its caller retries.
          throw message.abortReason
            ? storeFailed("The first attempt was aborted, and stored nothing")
            : thrown;
        },
      );
      const forget = (): boolean => this.#unfinished.delete(idempotencyKey);
      this.#unfinished.set(idempotencyKey, { fingerprint, reply: committed });
      committed.then(forget, forget);
    }
    return outcome;
  }

  /** Looks up an ask's stored reply, and in the same query those of the asks behind it, to spare a query for each. */
  #lookUp(idempotencyKey: string): Lookup {
    const known = this.#ahead.get(idempotencyKey);
    this.#ahead.delete(idempotencyKey);
    if (known) return known;
    const { shard, key, database } = this.#state;
    const lookup = database.reader.reply(shard, key, idempotencyKey);
    const ahead = new Map<string, Lookup>();
    for (let index = 0; index < LOOK_AHEAD; index++) {
      const message = this.#handle.waitingAt(index);
      if (!message) break;
      const next = message.idempotencyKey;
      if (!isIdempotencyKey(next) || next === idempotencyKey || ahead.has(next) || this.#unfinished.has(next))
        continue;
      const early = this.#ahead.get(next) ?? database.reader.reply(shard, key, next);
      // Silence a rejection: the lookup's ask may time out in the inbox, and so never await it.
      early.catch(() => {});
      ahead.set(next, early);
    }
    this.#ahead = ahead;
    return lookup;
  }
}

/** Runs `encode`, and turns a failure into the ask's error. It then stops the streams in `dropped`. */
function refusing<T>(what: string, delivery: RpcError["delivery"], encode: () => T, dropped?: unknown): T {
  try {
    return encode();
  } catch (cause) {
    const code = cause instanceof RpcError ? cause.code : "UNENCODABLE";
    const text = `The ${what} of an ask with an idempotency key must be a value that can be stored: ${messageOf(cause)}`;
    const refusal = new Refusal(code, text, { delivery });
    stopStreamsIn(dropped, refusal);
    throw refusal;
  }
}
