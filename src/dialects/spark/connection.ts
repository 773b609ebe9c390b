import type { Ask } from "../../calls/ask.js";
import { EndpointRef } from "../../calls/endpoint-ref.js";
import { type EndpointAddress, tcpOnly } from "../../common/address.js";
import { ByteReader, ByteWriter } from "../../common/bytes.js";
import { ifPossible, messageOf, RpcError, withDelivery } from "../../common/errors.js";
import type { Limits } from "../../common/limits.js";
import type { Metadata } from "../../common/ref.js";
import { setDeadline } from "../../common/waiting.js";
import { endpointNotFound } from "../../dispatch/dispatcher.js";
import { InboxMessage } from "../../dispatch/inbox-message.js";
import { asHandlerError } from "../../dispatch/outcomes.js";
import { nameAskedOf, VERIFIER_NAME } from "../../dispatch/verifier.js";
import { reaches } from "../../flow/load.js";
import type { JavaCodec } from "../../java/codec.js";
import {
  CheckExistence,
  JvmFailure,
  type JvmPeer,
  type ScalaLine,
  ScalaLineNeeded,
  writeStringStream,
} from "../../java/index.js";
import { Connection, type ConnectionSetup, unreadableReply } from "../connection.js";
import { isStream, releaseStream } from "../native/streams/sources.js";
import type { RefResolver } from "../refs.js";
import { RepeatedPrefix } from "../repeated-prefix.js";
import type { Snapshot } from "../snapshot.js";
import { bareAsk, type Ends, HELLO_ENDPOINT, PROBE } from "./bare-ask.js";
import { readEnvelope, writeEnvelope } from "./envelope.js";
import { formatRefusal, formatThrown, parseFailure } from "./failures.js";
import { confirmScalaLine } from "./scala-line.js";

export interface SparkSetup extends ConnectionSetup {
  readonly java: JavaCodec;
  readonly refs: RefResolver;
  readonly scala: ScalaLine | undefined;
  readonly limits: Pick<Limits, "maxOutboxMessages" | "maxOutboxBytes" | "connectTimeoutMs">;
}

/** The one queue that all messages to a JVM share, since it expects them in order, whatever their endpoints. */
const ONE_LANE = "";

/** A connection in the Spark dialect: envelopes and Java serialization. */
export class SparkConnection extends Connection implements JvmPeer {
  readonly dialect = "spark";
  /** The peer's Scala version. A JVM's first message usually reveals it; otherwise we ask when it is needed. */
  scala: ScalaLine | undefined;
  readonly #setup: SparkSetup;
  readonly #ends: Ends;
  readonly #envelopes = new WeakMap<EndpointAddress, ByteReader>();
  readonly #names = new RepeatedPrefix((body) => readEnvelope(body).name);
  /** How many replies have had to wait until the peer's Scala version is known, and their size. */
  readonly #heldReplies = { messages: 0, bytes: 0 };
  #learningScala: Promise<void> | undefined;
  #isProbing = false;

  constructor(setup: SparkSetup) {
    super(setup);
    const { client, peer, refs } = setup;
    this.scala = setup.scala;
    this.#setup = setup;
    // A peer on a handed-in pipe is told no address, so that it calls back over that pipe.
    const sender = client.pipe.remoteAddress && tcpOnly(refs.localAddress);
    this.#ends = { client, sender, receiver: tcpOnly(peer.address) };
  }

  canWrite(): boolean {
    if (this.scala) return this.takeTurn(ONE_LANE);
    void this.#learnScala();
    return false;
  }

  writeAsk(target: EndpointAddress, message: unknown, _metadata: Metadata | undefined, ask: Ask): undefined {
    const writer = this.payloads.borrow();
    try {
      this.#writeRequest(writer, target, message);
      this.transmitAsk(ONE_LANE, ask, writer);
    } finally {
      this.payloads.giveBack(writer);
    }
  }

  writeSend(target: EndpointAddress, message: unknown): undefined {
    const writer = this.payloads.borrow();
    try {
      this.#writeRequest(writer, target, message);
      this.transmitSend(ONE_LANE, writer);
      this.activity++;
    } finally {
      this.payloads.giveBack(writer);
    }
  }

  readReply(ask: Ask, body: ByteReader): void {
    try {
      const reply = this.#setup.java.decode(body, this);
      if (reply instanceof JvmFailure) ask.reject(asHandlerError(reply.error));
      else ask.resolve(reply);
    } catch (error) {
      ask.reject(unreadableReply(error));
    }
  }

  readFailure(ask: Ask, text: string): void {
    ask.reject(parseFailure(text));
  }

  probe(): void {
    if (this.#isProbing) return;
    this.#isProbing = true;
    const done = (): void => {
      this.#isProbing = false;
    };
    this.#askReservedName().then(done, done);
  }

  heartbeat(): void {}

  request(idHigh: number, idLow: number, body: ByteReader): void {
    const name = this.#readName(body);
    if (typeof name !== "string" || name === HELLO_ENDPOINT) {
      const error = typeof name === "string" ? endpointNotFound(name) : name;
      this.client.writeFailure(idHigh, idLow, formatRefusal(HELLO_ENDPOINT, error));
      return;
    }
    const message = new InboxMessage(this, name, "ask");
    message.idHigh = idHigh;
    message.idLow = idLow;
    this.deliver(message, body);
  }

  oneWay(body: ByteReader): void {
    const name = this.#readName(body);
    if (typeof name === "string") this.deliver(new InboxMessage(this, name, "send"), body);
    else this.reportRefused("", undefined, name);
  }

  read(message: InboxMessage): void {
    const body = message.takeBody();
    if (body) message.content = this.#setup.java.decode(body, this);
  }

  reply(message: InboxMessage, value: unknown): void {
    this.transmitter.checkRoomForReply();
    try {
      this.#writeResponse(message, value);
    } catch (error) {
      if (!(error instanceof ScalaLineNeeded)) throw error;
      this.#replyOnceScalaIsKnown(message, this.payloads.snapshot(value, undefined));
    }
  }

  replyThrown(message: InboxMessage, error: Error): void {
    try {
      this.#writeResponse(message, new JvmFailure(error));
    } catch {
      this.client.writeFailure(message.idHigh, message.idLow, formatThrown(error));
    }
  }

  refuse(message: InboxMessage, error: RpcError): void {
    if (message.wantsReply) {
      this.client.writeFailure(message.idHigh, message.idLow, formatRefusal(message.endpoint, error));
      return;
    }
    ifPossible(() => this.read(message));
    this.reportRefused(message.endpoint, message.content, error);
  }

  override async whenQuiet(): Promise<void> {
    await this.#learningScala;
  }

  toRef({ name, address }: EndpointAddress): EndpointRef {
    const { refs } = this.#setup;
    if (address) return refs.at(name, address);
    // A peer that listens gives its own refs an address, so a ref without one must be to our own endpoint.
    return this.#ends.receiver && !this.#ends.sender ? refs.local(name) : refs.ofPeer(name);
  }

  fromRef(value: object): EndpointAddress | undefined {
    if (value instanceof EndpointRef) {
      if (this.#setup.refs.export(value) === "sender")
        return { name: value.name, address: this.#ends.sender };
      if (!value.address?.path) return value;
      throw new RpcError("UNENCODABLE", "A ref to a Unix socket cannot be sent in the Spark dialect");
    }
    if (!isStream(value)) return undefined;
    const text = `A stream cannot be sent to ${this.peer.id}: it is a JVM, or speaks the Spark dialect. Serve a file instead`;
    const error = new RpcError("UNENCODABLE", text);
    releaseStream(value, error);
    throw error;
  }

  #writeRequest(writer: ByteWriter, target: EndpointAddress, message: unknown): void {
    const { java, payloads } = this.#setup;
    const envelope = this.#envelopeFor(target);
    writer.range(envelope, 0, envelope.end);
    const value = payloads.restore(message);
    const lookedUp = target.name === VERIFIER_NAME ? nameAskedOf(value) : undefined;
    java.encode(writer, lookedUp === undefined ? value : new CheckExistence(lookedUp), this);
  }

  /** Returns the bytes that open each message to an endpoint. They are built only once. */
  #envelopeFor(target: EndpointAddress): ByteReader {
    let envelope = this.#envelopes.get(target);
    if (!envelope) {
      const writer = new ByteWriter(64);
      writeEnvelope(writer, this.#ends.sender, target);
      envelope = new ByteReader(writer.bytes.subarray(0, writer.position));
      this.#envelopes.set(target, envelope);
    }
    return envelope;
  }

  #writeResponse(message: InboxMessage, value: unknown): void {
    const { java, payloads } = this.#setup;
    const writer = payloads.borrow();
    try {
      java.encode(writer, value, this);
      this.transmitReply(message, writer);
    } finally {
      payloads.giveBack(writer);
    }
  }

  #replyOnceScalaIsKnown(message: InboxMessage, snapshot: Snapshot): void {
    const { maxOutboxMessages: messages, maxOutboxBytes: bytes } = this.#setup.limits;
    if (reaches(this.#heldReplies, { messages, bytes })) {
      const text = "Too many replies await the peer's Scala line (maxOutboxMessages, maxOutboxBytes)";
      throw new RpcError("OVERLOADED", text);
    }
    this.#heldReplies.messages++;
    this.#heldReplies.bytes += snapshot.size;
    this.#learningScala = this.#learnScala().then(() => {
      try {
        this.#writeResponse(message, this.payloads.restore(snapshot));
      } catch (error) {
        this.refuse(message, new RpcError("UNENCODABLE", messageOf(error), { delivery: "handled" }));
      }
    });
  }

  #readName(body: ByteReader): string | RpcError {
    try {
      return this.#names.read(body);
    } catch (error) {
      return new RpcError("UNDECODABLE", `The message has no valid envelope: ${messageOf(error)}`);
    }
  }

  #askReservedName(): ReturnType<typeof bareAsk> {
    return bareAsk(this.#ends, HELLO_ENDPOINT, (writer) => writeStringStream(writer, PROBE));
  }

  #learnScala(): Promise<void> {
    if (this.#learningScala) return this.#learningScala;
    const { connectTimeoutMs } = this.#setup.limits;
    const cancelDeadline = setDeadline(connectTimeoutMs, () => {
      const text = `Peer ${this.peer.id} did not show its Scala line within connectTimeoutMs (${connectTimeoutMs})`;
      this.client.close(new RpcError("PEER_UNRESPONSIVE", text));
    });
    this.#learningScala = this.#askReservedName()
      .then(async ({ failure = "" }) => {
        this.scala ??= await confirmScalaLine(this.#ends, this.#setup.java, failure);
        this.outbox?.flush();
      })
      .catch((error: RpcError) => this.client.close(withDelivery(error, "not-handled")))
      .finally(cancelDeadline);
    return this.#learningScala;
  }
}
