import type { EndpointAddress } from "../../common/address.js";
import { ByteReader, ByteWriter } from "../../common/bytes.js";
import { ifPossible, messageOf, RpcError, withDelivery } from "../../common/errors.js";
import type { Metadata } from "../../common/ref.js";
import { setDeadline } from "../../common/waiting.js";
import {
  CheckExistence,
  JvmFailure,
  type JvmPeer,
  type ScalaLine,
  ScalaLineNeeded,
  writeStringStream,
} from "../../java/index.js";
import type { TransportClient } from "../../transport/client.js";
import { EndpointRef } from "../calls/endpoint-ref.js";
import type { PendingAsk } from "../calls/pending-ask.js";
import { reaches } from "../dispatch/capacity.js";
import { endpointNotFound } from "../dispatch/dispatcher.js";
import { type InboxMessage, OneWayMessage, RpcMessage } from "../dispatch/inbox-message.js";
import { asHandlerError } from "../dispatch/outcomes.js";
import { nameAskedOf, VERIFIER_NAME } from "../dispatch/verifier.js";
import { Connection, unreadableReply } from "../remote/connection.js";
import { HELLO_ENDPOINT, PROBE } from "../remote/hello.js";
import type { Snapshot } from "../remote/payloads.js";
import { exportRef } from "../remote/refs.js";
import type { RemotePeer } from "../remote/remote-peer.js";
import { RepeatedPrefix } from "../remote/repeated-prefix.js";
import type { RemoteServices } from "../remote/services.js";
import { isStream, releaseStream } from "../streams/index.js";
import { bareAsk } from "./bare-ask.js";
import { readEnvelope, writeEnvelope } from "./envelope.js";
import { formatRefusal, formatThrown, parseFailure } from "./failures.js";
import { confirmScalaLine } from "./scala-line.js";

/** A connection in the Spark dialect: envelopes and Java serialization. */
export class SparkConnection extends Connection implements JvmPeer {
  readonly dialect = "spark";
  /** A JVM that dials us usually gives this away in its first message. If not, we ask when it matters. */
  scala: ScalaLine | undefined;
  readonly #names = new RepeatedPrefix((body) => readEnvelope(body).name);
  /** The replies that have had to wait for `scala`. */
  readonly #heldReplies = { messages: 0, bytes: 0 };
  #learningScala: Promise<void> | undefined;
  #isProbing = false;

  constructor(
    services: RemoteServices,
    client: TransportClient,
    peer: RemotePeer,
    scala: ScalaLine | undefined,
  ) {
    super(services, client, peer);
    this.scala = scala;
  }

  canWrite(): boolean {
    if (this.scala) return !this.isBacklogged;
    void this.#learnScala();
    return false;
  }

  writeAsk(ask: PendingAsk, message: unknown): void {
    const writer = this.services.payloads.borrow();
    try {
      this.#writeRequest(writer, ask.target, message);
      this.transmitAsk(ask, writer);
    } finally {
      this.services.payloads.giveBack(writer);
    }
  }

  writeSend(target: EndpointRef, message: unknown, _metadata: Metadata | undefined): void {
    const writer = this.services.payloads.borrow();
    try {
      this.#writeRequest(writer, target, message);
      this.client.writeOneWay(writer);
      this.activity++;
    } finally {
      this.services.payloads.giveBack(writer);
    }
  }

  readReply(ask: PendingAsk, body: ByteReader): void {
    try {
      const reply = this.services.java.codec.decode(body, this);
      if (reply instanceof JvmFailure) ask.reject(asHandlerError(reply.error));
      else ask.resolve(reply);
    } catch (error) {
      ask.reject(unreadableReply(error));
    }
  }

  readFailure(ask: PendingAsk, text: string): void {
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
    const message = new RpcMessage(this, name);
    message.idHigh = idHigh;
    message.idLow = idLow;
    this.#post(message, body);
  }

  oneWay(body: ByteReader): void {
    const name = this.#readName(body);
    if (typeof name === "string") this.#post(new OneWayMessage(this, name), body);
    else this.reportRefused("", undefined, name);
  }

  read(message: InboxMessage): void {
    const body = message.takeBody();
    if (body) message.content = this.services.java.codec.decode(body, this);
  }

  reply(message: InboxMessage, value: unknown): void {
    try {
      this.#writeResponse(message, value);
    } catch (error) {
      if (!(error instanceof ScalaLineNeeded)) throw error;
      this.#replyOnceScalaIsKnown(message, this.services.payloads.snapshot(value, undefined));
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
    const { peers, local } = this.services;
    if (address) return peers.refTo({ name, address });
    // A peer that listens gives its own refs an address, so this is one of ours, coming home.
    if (this.peer.address && !local.address) return local.ref(name);
    return new EndpointRef(this.peer.state.outbox, name, undefined);
  }

  fromRef(value: object): EndpointAddress | undefined {
    if (value instanceof EndpointRef) {
      exportRef(this.services, value, this.peer);
      return value;
    }
    if (!isStream(value)) return undefined;
    const text = `A stream cannot be sent to ${this.peer.id}: it is a JVM, or speaks the Spark dialect. Serve a file instead`;
    const error = new RpcError("UNENCODABLE", text);
    releaseStream(value, error);
    throw error;
  }

  #writeRequest(writer: ByteWriter, target: EndpointRef, message: unknown): void {
    const { java, payloads } = this.services;
    const envelope = target.envelope(this.#buildEnvelope);
    writer.range(envelope, 0, envelope.end);
    const value = payloads.restore(message);
    const lookedUp = target.name === VERIFIER_NAME ? nameAskedOf(value) : undefined;
    java.codec.encode(writer, lookedUp === undefined ? value : new CheckExistence(lookedUp), this);
  }

  readonly #buildEnvelope = (target: EndpointRef): ByteReader => {
    const writer = new ByteWriter(64);
    writeEnvelope(writer, this.services.local.address, target);
    return new ByteReader(writer.bytes.subarray(0, writer.position));
  };

  #writeResponse(message: InboxMessage, value: unknown): void {
    const { java, payloads } = this.services;
    const writer = payloads.borrow();
    try {
      java.codec.encode(writer, value, this);
      this.client.writeResponse(message.idHigh, message.idLow, writer);
    } finally {
      payloads.giveBack(writer);
    }
  }

  #replyOnceScalaIsKnown(message: InboxMessage, snapshot: Snapshot): void {
    const { maxOutboxMessages: messages, maxOutboxBytes: bytes } = this.services.settings;
    if (reaches(this.#heldReplies, { messages, bytes })) {
      const text = "Too many replies await the peer's Scala line (maxOutboxMessages, maxOutboxBytes)";
      throw new RpcError("OVERLOADED", text);
    }
    this.#heldReplies.messages++;
    this.#heldReplies.bytes += snapshot.bytes.length;
    this.#learningScala = this.#learnScala().then(() => {
      try {
        this.#writeResponse(message, this.services.payloads.restore(snapshot));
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

  #post(message: InboxMessage, body: ByteReader): void {
    message.hold(body);
    this.inProgress++;
    this.services.dispatcher.post(message);
  }

  #askReservedName(): ReturnType<typeof bareAsk> {
    return bareAsk(
      this.services,
      this.client,
      { name: HELLO_ENDPOINT, address: this.peer.address },
      (writer) => writeStringStream(writer, PROBE),
    );
  }

  #learnScala(): Promise<void> {
    if (this.#learningScala) return this.#learningScala;
    const { connectTimeoutMs } = this.services.settings;
    const cancelDeadline = setDeadline(connectTimeoutMs, () => {
      const text = `Peer ${this.peer.id} did not show its Scala line within connectTimeoutMs (${connectTimeoutMs})`;
      this.client.close(new RpcError("PEER_UNRESPONSIVE", text));
    });
    this.#learningScala = this.#askReservedName()
      .then(async ({ failure = "" }) => {
        this.scala ??= await confirmScalaLine(this.services, this.client, this.peer.address, failure);
        this.outbox?.flush();
      })
      .catch((error: RpcError) => this.client.close(withDelivery(error, "not-handled")))
      .finally(cancelDeadline);
    return this.#learningScala;
  }
}
