import { isLoopback, type RpcAddress } from "../common/address.js";
import { type ByteReader, ByteWriter } from "../common/bytes.js";
import { ifPossible, RpcError } from "../common/errors.js";
import type { Limits } from "../common/limits.js";
import type { Connection } from "../dialects/connection.js";
import {
  CAPABILITIES,
  formatHello,
  type Hello,
  MAX_HELLO_BYTES,
  parseHello,
} from "../dialects/native/hello.js";
import { bareAsk, HELLO_ENDPOINT, PROBE } from "../dialects/spark/bare-ask.js";
import { readEnvelope } from "../dialects/spark/envelope.js";
import { authenticationRequired, formatRefusal, wantsAuthentication } from "../dialects/spark/failures.js";
import type { LazyJava } from "../dialects/spark/lazy-java.js";
import { confirmScalaLine } from "../dialects/spark/scala-line.js";
import { endpointNotFound } from "../dispatch/dispatcher.js";
import { readStringStream, type ScalaLine, writeStringStream } from "../java/index.js";
import type { RequestId } from "../wire/frames.js";
import type { Channel } from "./channel.js";
import { type ConnectionFactory, isOnAnotherMachine } from "./connections.js";
import type { Outbox } from "./outbox.js";
import type { Introduction, Peers } from "./peers.js";
import type { RemotePeer } from "./remote-peer.js";

/** The first bytes of SASL's and the AES handshake's messages. */
const HANDSHAKE_TAGS = [0xea, 0xfb];

const OUTDATED = "flintwire 0.1 cannot talk to a release after 0.2. Upgrade every process to 0.2 first";

export interface HelloSettings extends Pick<Limits, "maxMessageBytes" | "maxShapes"> {
  readonly dialect?: "auto" | "spark" | undefined;
  readonly scala?: ScalaLine | undefined;
}

function newInstanceId(): string {
  // The id only has to differ between envs. Loading node:crypto for it would slow every start.
  return [Date.now(), Math.random() * 2 ** 52, Math.random() * 2 ** 52]
    .map((part) => Math.floor(part).toString(36))
    .join("-");
}

/** Both sides of the hello, the first exchange on a pipe, which settles its dialect and its peer. */
export class HelloExchange {
  readonly #settings: HelloSettings;
  readonly #local: { readonly address: RpcAddress | undefined };
  readonly #peers: Peers;
  readonly #connections: ConnectionFactory;
  readonly #java: LazyJava;
  readonly #instance = newInstanceId();
  /** The id by which a hello names each of our outboxes: the number of that outbox's first dial. */
  readonly #routes = new WeakMap<Outbox, number>();
  /** The hello that each accepted connection began with. */
  readonly #heard = new WeakMap<Connection, Hello>();
  /** The accepted pipes whose hello was that of release 0.1. */
  readonly #outdated = new WeakSet<Channel>();
  #dials = 0;

  constructor(
    settings: HelloSettings,
    local: { readonly address: RpcAddress | undefined },
    peers: Peers,
    connections: ConnectionFactory,
    java: LazyJava,
  ) {
    this.#settings = settings;
    this.#local = local;
    this.#peers = peers;
    this.#connections = connections;
    this.#java = java;
  }

  /** Says hello on a pipe that we dialled, and attaches its connection to the outbox. */
  async begin(channel: Channel, outbox: Outbox): Promise<void> {
    const { client } = channel;
    const ends = { client, sender: this.#ourAddress(channel), receiver: outbox.address };
    const content = this.#settings.dialect === "spark" ? PROBE : this.#ourHello(channel, outbox);
    // Handle the answer synchronously, because native frames may follow it in the same read.
    const onReply = (body: ByteReader): void => {
      const hello = readHello(body, channel);
      if (!hello) throw new RpcError("PROTOCOL_ERROR", `${client.pipe.label} is not an RpcEnv`);
      if (hello === "outdated") {
        throw new RpcError("PROTOCOL_ERROR", `${client.pipe.label} is too old: ${OUTDATED}`);
      }
      const peer = this.#peers.answered(outbox, introductionIn(hello, channel));
      this.#open(channel, peer, this.#connections.native(channel, peer, outbox.shapes, hello), outbox);
    };
    const { failure } = await bareAsk(
      ends,
      HELLO_ENDPOINT,
      (writer) => writeStringStream(writer, content),
      onReply,
    );
    if (failure === undefined) return;
    if (wantsAuthentication(failure)) throw authenticationRequired(client.pipe.label);
    await this.#java.load();
    const scala = this.#settings.scala ?? (await confirmScalaLine(ends, this.#java.codec, failure));
    if (!client.isOpen) throw new RpcError("CONNECTION_CLOSED", "The connection closed during its handshake");
    const peer = this.#peers.answered(outbox, { address: undefined });
    this.#open(channel, peer, this.#connections.spark(client, peer, this.#java.codec, scala), outbox);
  }

  /** Takes the first frame of a pipe that we accepted. Returns whether that frame is still to be handled. */
  receive(channel: Channel, body: ByteReader, ask?: RequestId): boolean {
    const start = body.position;
    const envelope = ifPossible(() => readEnvelope(body));
    if (!envelope || this.#outdated.has(channel)) {
      turnAway(channel, envelope ? OUTDATED : whyNoEnvelope(body.bytes[start]), ask);
      return false;
    }
    const mayBeHello = envelope.name === HELLO_ENDPOINT && body.remaining <= MAX_HELLO_BYTES;
    const hello = ask && mayBeHello && this.#settings.dialect !== "spark" && readHello(body, channel);
    if (ask && hello === "outdated") {
      // Remember an outdated peer: release 0.1 takes a refused hello for a JVM's, and shows only the next refusal.
      this.#outdated.add(channel);
      channel.client.writeFailure(ask.idHigh, ask.idLow, OUTDATED);
      return false;
    }
    if (ask && typeof hello === "object") {
      this.#answer(channel, hello, ask);
      return false;
    }
    body.position = start;
    const peer = this.#peers.called({ address: reachable(envelope.sender, channel) });
    const connection = this.#connections.spark(channel.client, peer, this.#java.codec, this.#settings.scala);
    this.#open(channel, peer, connection, callbackOutbox(peer));
    return true;
  }

  #answer(channel: Channel, hello: Hello, { idHigh, idLow }: RequestId): void {
    const peer = this.#peers.called(introductionIn(hello, channel));
    const replaced = new RpcError("CONNECTION_CLOSED", `Peer ${peer.id} has dialled again`);
    // Close the peer's older pipes for this route, since their unread messages would be out of order with the new.
    for (const other of [...peer.state.connections]) {
      const earlier = this.#heard.get(other);
      if (earlier?.route !== hello.route) continue;
      if (earlier.dial > hello.dial) throw replaced;
      other.client.close(replaced);
    }
    const writer = new ByteWriter(MAX_HELLO_BYTES);
    writeStringStream(writer, this.#ourHello(channel, undefined));
    channel.client.writeResponse(idHigh, idLow, writer);
    const connection = this.#connections.native(channel, peer, peer.state.outbox.shapes, hello);
    this.#heard.set(connection, hello);
    this.#open(channel, peer, connection, callbackOutbox(peer));
  }

  #open(channel: Channel, peer: RemotePeer, connection: Connection, outbox: Outbox | undefined): void {
    channel.connection = connection;
    channel.identified(connection);
    this.#peers.add(peer, connection);
    outbox?.attach(connection);
  }

  /** The address that we tell the peer. It is undefined on a pipe that the user supplied, even if this env listens. */
  #ourAddress({ client }: Channel): RpcAddress | undefined {
    return client.pipe.remoteAddress && this.#local.address;
  }

  #ourHello(channel: Channel, dialler: Outbox | undefined): string {
    const { maxMessageBytes, maxShapes } = this.#settings;
    const dial = dialler ? ++this.#dials : 0;
    const route = (dialler && this.#routes.get(dialler)) ?? dial;
    if (dialler) this.#routes.set(dialler, route);
    return formatHello({
      capabilities: CAPABILITIES,
      instance: this.#instance,
      address: this.#ourAddress(channel),
      dial,
      route,
      ...this.#connections.windowsOf(channel),
      maxMessageBytes,
      maxShapes,
    });
  }
}

/** Refuses a liveness probe that comes before the handshake ends. Throws for any other request that early. */
export function refuseEarlyProbe({ client }: Channel, body: ByteReader, ask: RequestId | undefined): void {
  if (!ask || ifPossible(() => readEnvelope(body))?.name !== HELLO_ENDPOINT) {
    const hint = client.pipe.remoteAddress ? "" : ". One end of a pipe calls connect, and the other accept";
    throw new RpcError("PROTOCOL_ERROR", `The peer sent a request before it answered the hello${hint}`);
  }
  client.writeFailure(ask.idHigh, ask.idLow, formatRefusal(HELLO_ENDPOINT, endpointNotFound(HELLO_ENDPOINT)));
}

function whyNoEnvelope(firstByte: number | undefined): string {
  return HANDSHAKE_TAGS.includes(firstByte ?? 0)
    ? "This RpcEnv has no auth option (spark.authenticate), so it expects no handshake"
    : "The first message has no valid envelope";
}

/** Closes a pipe, after telling the sender why if it awaits a reply. */
function turnAway({ client }: Channel, text: string, ask: RequestId | undefined): void {
  if (ask) client.writeFailure(ask.idHigh, ask.idLow, text);
  void client.end(new RpcError("PROTOCOL_ERROR", text));
}

/** Returns the outbox of a peer with no address, which must use the pipe that the peer opened. */
function callbackOutbox({ state }: RemotePeer): Outbox | undefined {
  return state.outbox.address ? undefined : state.outbox;
}

/** Who the hello says the peer is. A pipe that the user supplied always gets a peer of its own, with no address. */
function introductionIn(hello: Hello, { client }: Channel): Introduction {
  return client.pipe.remoteAddress ? hello : { address: undefined };
}

/** A peer's address, if we can dial it. A remote peer's loopback address would lead to our own machine. */
function reachable(address: RpcAddress | undefined, { client }: Channel): RpcAddress | undefined {
  if (!address || !client.pipe.remoteAddress) return undefined;
  return isLoopback(address.host) && isOnAnotherMachine(client) ? undefined : address;
}

function readHello(body: ByteReader, channel: Channel): Hello | "outdated" | undefined {
  const hello = parseHello(ifPossible(() => readStringStream(body)));
  return typeof hello === "object" ? { ...hello, address: reachable(hello.address, channel) } : hello;
}
