import type { KeptMessage } from "../calls/routing.js";
import type { ShapeTable } from "../codec/index.js";
import { ifPossible, RpcError } from "../common/errors.js";
import {
  isStream,
  quietly,
  releaseStream,
  type Source,
  StandIn,
  takeStream,
} from "./native/streams/sources.js";
import type { Payloads } from "./payloads.js";
import type { Snapshot } from "./snapshot.js";

/** The longest string that is kept as it is. A longer one is encoded, so one past the limit is refused at the call. */
const SHORT_STRING = 256;

/** The message of a call to a group or key, encoded at the call for retries. An immutable value is kept as it is. */
export class EncodedMessage implements KeptMessage {
  readonly size: number;
  readonly #payloads: Payloads;
  readonly #value: unknown;
  /** The message's streams, each at its index among the attachments. */
  readonly #streams: (KeptStream | undefined)[] | undefined;

  constructor(payloads: Payloads, message: unknown, shapes: ShapeTable | undefined) {
    this.#payloads = payloads;
    if (typeof message === "number" || (typeof message === "string" && message.length <= SHORT_STRING)) {
      this.#value = message;
      this.size = typeof message === "string" ? message.length : 8;
      return;
    }
    const snapshot = payloads.snapshot(message, shapes);
    const { attachments } = snapshot;
    this.#value = snapshot;
    this.size = snapshot.size;
    if (attachments?.some(isStream))
      this.#streams = attachments.map((each) => (isStream(each) ? new KeptStream(each) : undefined));
  }

  get hasStreams(): boolean {
    return this.#streams !== undefined;
  }

  get isSpent(): boolean {
    return this.#streams?.some((stream) => stream?.wasRead) === true;
  }

  forAttempt(): unknown {
    const streams = this.#streams;
    if (!streams) return this.#value;
    const snapshot = this.#value as Snapshot;
    const { attachments = [] } = snapshot;
    const forThisOne = attachments.map((each, at) => streams[at]?.standIn() ?? each);
    return snapshot.withAttachments(forThisOne);
  }

  restore(): unknown {
    return ifPossible(() => this.#payloads.restore(this.#value));
  }

  release(reason: RpcError | undefined): void {
    if (this.#streams) for (const stream of this.#streams) stream?.release(reason);
  }
}

/**
 * One stream in a call that may be retried. Each attempt carries a stand-in for it, and only the latest may read. A
 * peer cancels the streams of a message that it refuses, so a cancel before any read waits for the call's end.
 */
class KeptStream {
  wasRead = false;
  readonly #stream: object;
  #source: Source | undefined;
  #latest: StandIn | undefined;
  #cancelledBy: RpcError | undefined;
  #isCallOver = false;

  constructor(stream: object) {
    this.#stream = stream;
  }

  standIn(): StandIn {
    this.#source ??= takeStream(this.#stream);
    const source = this.#source;
    const standIn: StandIn = new StandIn({
      isBytes: source.isBytes,
      next: () => {
        if (this.#latest !== standIn) throw new RpcError("ABORTED", "The stream has gone to another attempt");
        this.wasRead = true;
        return source.next();
      },
      stop: (reason) => {
        if (this.#latest !== standIn) return undefined;
        if (this.wasRead || this.#isCallOver) return source.stop(reason);
        this.#cancelledBy = reason;
        return undefined;
      },
    });
    this.#latest = standIn;
    this.#cancelledBy = undefined;
    return standIn;
  }

  release(unhandled: RpcError | undefined): void {
    const reason = unhandled ?? this.#cancelledBy;
    const source = this.#source;
    this.#isCallOver = true;
    if (!reason || this.wasRead) return;
    this.#latest = undefined;
    if (source) void quietly(() => source.stop(reason));
    else releaseStream(this.#stream, reason);
  }
}
