import { isMisplaced } from "../../calls/retry-rule.js";
import type { ByteWriter } from "../../common/bytes.js";
import { ifPossible, type RpcError } from "../../common/errors.js";
import type { InboxMessage } from "../../dispatch/inbox-message.js";
import type { Connection } from "../connection.js";
import { type Payloads, releaseStreams } from "../payloads.js";
import { writeRpcError } from "./errors.js";
import { Outcome, RecordKind, readMetadata, writeName } from "./protocol.js";
import { RefusedSequences } from "./routed.js";
import type { NativeValues } from "./values.js";

/** Writes what a peer's message gets back: a reply, a handler's error, a refusal or an acknowledgement. */
export class NativeAnswers {
  /** The runs of ordered calls to refuse, since an earlier call came to the wrong env. Made at the first refusal. */
  refusedSequences: RefusedSequences | undefined;
  readonly #connection: Connection;
  readonly #values: NativeValues;
  readonly #payloads: Payloads;

  constructor(connection: Connection, values: NativeValues, payloads: Payloads) {
    this.#connection = connection;
    this.#values = values;
    this.#payloads = payloads;
  }

  reply(message: InboxMessage, value: unknown): void {
    this.#connection.transmitter.checkRoomForReply();
    const writer = this.#payloads.startRecord(Outcome.value);
    try {
      this.#values.writeValue(writer, value, message);
      this.#connection.transmitReply(message, writer);
    } finally {
      this.#payloads.giveBack(writer);
    }
    // The asker may have left while the handler ran, and will never read a stream in this reply.
    if (message.abortReason) this.#values.streams?.abandon(message.idLow);
  }

  replyThrown(message: InboxMessage, error: Error): void {
    const writer = this.#payloads.startRecord(Outcome.thrown);
    this.#values.writeThrown(writer, error);
    this.#connection.transmitReply(message, writer);
    this.#payloads.giveBack(writer);
  }

  /** Tells the sender of a send to a group or key that it can drop its copy. Any other send gets no answer. */
  acknowledge(message: InboxMessage): void {
    if (!message.owesAnswer) return;
    message.owesAnswer = false;
    this.#respondAtOnce(message, Outcome.value, (writer) => this.#values.writeValue(writer, undefined));
  }

  refuse(message: InboxMessage, error: RpcError, isClosed: boolean): void {
    const connection = this.#connection;
    const routed = message.sequence === undefined ? undefined : message;
    const outcome = routed?.wasDeclined ? Outcome.declined : Outcome.refused;
    if (routed && !routed.wasDeclined) {
      this.refusedSequences ??= new RefusedSequences();
      this.refusedSequences.note(routed, error);
    }
    if (routed?.owesAnswer) {
      routed.owesAnswer = false;
      ifPossible(() => connection.read(message));
      // A send that came to the wrong env is no dead letter while its sender is connected, and can retry it.
      if (!isMisplaced(error.code) || isClosed)
        connection.reportRefused(message.endpoint, message.content, error);
      this.#respondAtOnce(message, outcome, (writer) => this.#writeRefusal(writer, error, undefined));
    } else if (message.wantsReply) {
      const body = message.takeBody();
      if (body) {
        ifPossible(() => readMetadata(body));
        this.#values.discardValue(body, message.attachments, error);
      }
      this.#respondAtOnce(message, outcome, (writer) => this.#writeRefusal(writer, error, error.cause));
    } else {
      ifPossible(() => connection.read(message));
      connection.reportRefused(message.endpoint, message.content, error);
      this.#bounce(message, error);
    }
    if (error.delivery === "not-handled") releaseStreams(message.attachments, error);
  }

  /** Writes a response ahead of queued frames, so that it arrives before the closing record that counts its message. */
  #respondAtOnce(message: InboxMessage, outcome: number, write: (writer: ByteWriter) => void): void {
    const writer = this.#payloads.startRecord(outcome);
    write(writer);
    this.#connection.client.writeResponse(message.idHigh, message.idLow, writer);
    this.#payloads.giveBack(writer);
  }

  /** Returns a refused send to its sender. Nothing is sent if the record would exceed the smallest maxMessageBytes. */
  #bounce({ endpoint, attachments, content }: InboxMessage, error: RpcError): void {
    const record = this.#payloads.startRecord(RecordKind.bounce);
    ifPossible(() => {
      writeName(record, endpoint);
      this.#writeRefusal(record, error, attachments ? undefined : content);
      this.#connection.transmitter.transmitBounce(endpoint, record);
    });
    this.#payloads.giveBack(record);
  }

  #writeRefusal(writer: ByteWriter, error: RpcError, detail: unknown): void {
    writeRpcError(writer, error, this.#values.maxRecordBytes);
    if (!this.#values.tryWriteValue(writer, detail)) this.#values.writeValue(writer, undefined);
  }
}
