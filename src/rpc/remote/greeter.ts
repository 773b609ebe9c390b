import { formatAddress, isLoopback, type RpcAddress } from "../../common/address.js";
import { type ByteReader, ByteWriter } from "../../common/bytes.js";
import { ifPossible, RpcError } from "../../common/errors.js";
import { readStringStream, type ScalaLine, writeStringStream } from "../../java/index.js";
import { endpointNotFound } from "../dispatch/dispatcher.js";
import { NativeConnection } from "../native/connection.js";
import { bareAsk } from "../spark-dialect/bare-ask.js";
import { SparkConnection } from "../spark-dialect/connection.js";
import { readEnvelope } from "../spark-dialect/envelope.js";
import { authenticationRequired, formatRefusal, wantsAuthentication } from "../spark-dialect/failures.js";
import { confirmScalaLine } from "../spark-dialect/scala-line.js";
import type { Channel, RequestId } from "./channel.js";
import type { Connection } from "./connection.js";
import { formatHello, HELLO_ENDPOINT, type Hello, MAX_HELLO_BYTES, PROBE, parseHello } from "./hello.js";
import type { Outbox } from "./outbox.js";
import type { RemoteServices } from "./services.js";

/** The first bytes of SASL's and the AES handshake's messages. */
const HANDSHAKE_TAGS = [0xea, 0xfb];

function newInstanceId(): string {
  // It only has to differ between envs. Loading node:crypto for it would slow every start.
  return [Date.now(), Math.random() * 2 ** 52, Math.random() * 2 ** 52]
    .map((part) => Math.floor(part).toString(36))
    .join("-");
}

/** Both sides of the hello: it settles a socket's dialect and its peer. */
export class Greeter {
  readonly #services: RemoteServices;
  readonly #instance = newInstanceId();
  /** Each Outbox goes by the number of its first dial. */
  readonly #routes = new WeakMap<Outbox, number>();
  #dials = 0;

  constructor(services: RemoteServices) {
    this.#services = services;
  }

  /** Opens a socket that we dialled, and attaches it to its Outbox. */
  async greet(channel: Channel, outbox: Outbox, address: RpcAddress): Promise<void> {
    const { settings, peers, java } = this.#services;
    const { client } = channel;
    const content = settings.dialect === "spark" ? PROBE : this.#hello(outbox);
    // The answer is taken in at once, because native frames may follow it in the same read.
    const onReply = (body: ByteReader): void => {
      const hello = readHello(body);
      if (!hello) throw new RpcError("PROTOCOL_ERROR", `${formatAddress(address)} is not an RpcEnv`);
      const advertised = reachable(hello.address, channel);
      const peer = peers.answered(outbox, { instance: hello.instance, address: advertised });
      const connection = new NativeConnection(this.#services, client, peer, outbox, {
        ...hello,
        address: advertised,
      });
      this.#open(channel, connection, outbox);
    };
    const answer = await bareAsk(
      this.#services,
      client,
      { name: HELLO_ENDPOINT, address },
      (writer) => writeStringStream(writer, content),
      onReply,
    );
    if (answer.failure === undefined) return;
    if (wantsAuthentication(answer.failure)) throw authenticationRequired(address);
    await java.load();
    const scala: ScalaLine =
      settings.scala ?? (await confirmScalaLine(this.#services, client, address, answer.failure));
    if (!client.isOpen) throw new RpcError("CONNECTION_CLOSED", "The connection closed during its handshake");
    const peer = peers.answered(outbox, { address: undefined });
    this.#open(channel, new SparkConnection(this.#services, client, peer, scala), outbox);
  }

  /** Opens a socket that we accepted. Returns whether its first frame is still to be handled. */
  welcome(channel: Channel, body: ByteReader, ask?: RequestId): boolean {
    const { settings, peers } = this.#services;
    const start = body.position;
    const envelope = ifPossible(() => readEnvelope(body));
    if (!envelope) {
      turnAway(channel, body.bytes[start], ask);
      return false;
    }
    const mayBeHello = envelope.name === HELLO_ENDPOINT && body.remaining <= MAX_HELLO_BYTES;
    if (ask && mayBeHello && settings.dialect !== "spark") {
      const hello = readHello(body);
      if (hello) {
        this.#answer(channel, { ...hello, address: reachable(hello.address, channel) }, ask);
        return false;
      }
    }
    body.position = start;
    const peer = peers.called({ address: reachable(envelope.sender, channel) });
    const { outbox } = peer.state;
    const connection = new SparkConnection(this.#services, channel.client, peer, settings.scala);
    this.#open(channel, connection, outbox.address ? undefined : outbox);
    return true;
  }

  #answer(channel: Channel, hello: Hello, ask: RequestId): void {
    const { peers } = this.#services;
    const peer = peers.called(hello);
    const replaced = new RpcError("CONNECTION_CLOSED", `Peer ${peer.id} has dialled again`);
    // Anything still unread on an older socket would overtake what comes on the new one.
    for (const other of [...peer.state.connections]) {
      if (!(other instanceof NativeConnection) || other.hello.route !== hello.route) continue;
      if (other.hello.dial > hello.dial) throw replaced;
      other.client.close(replaced);
    }
    const writer = new ByteWriter(MAX_HELLO_BYTES);
    writeStringStream(writer, this.#hello(undefined));
    channel.client.writeResponse(ask.high, ask.low, writer);
    const { outbox } = peer.state;
    const connection = new NativeConnection(this.#services, channel.client, peer, outbox, hello);
    this.#open(channel, connection, outbox.address ? undefined : outbox);
  }

  #open(channel: Channel, connection: Connection, outbox: Outbox | undefined): void {
    channel.cancelDeadline?.();
    channel.cancelDeadline = undefined;
    channel.connection = connection;
    this.#services.peers.add(connection);
    outbox?.attach(connection);
  }

  #hello(dialler: Outbox | undefined): string {
    const { local, dispatcher, settings } = this.#services;
    const dial = dialler ? ++this.#dials : 0;
    const route = (dialler && this.#routes.get(dialler)) ?? dial;
    if (dialler) this.#routes.set(dialler, route);
    return formatHello({
      instance: this.#instance,
      address: local.address,
      dial,
      route,
      window: dispatcher.capacity.window,
      maxMessageBytes: settings.maxMessageBytes,
      maxShapes: settings.maxShapes,
    });
  }
}

/** A listener's liveness clock starts with our first frame, so it may probe while we still learn its Scala line. */
export function refuseEarlyProbe({ client }: Channel, body: ByteReader, ask: RequestId | undefined): void {
  if (!ask || ifPossible(() => readEnvelope(body))?.name !== HELLO_ENDPOINT) {
    throw new RpcError("PROTOCOL_ERROR", "The peer sent a request before it answered the hello");
  }
  client.writeFailure(ask.high, ask.low, formatRefusal(HELLO_ENDPOINT, endpointNotFound(HELLO_ENDPOINT)));
}

/** The sender is told why before the socket closes. */
function turnAway({ client }: Channel, firstByte: number | undefined, ask: RequestId | undefined): void {
  const text = HANDSHAKE_TAGS.includes(firstByte ?? 0)
    ? "This RpcEnv has no auth option (spark.authenticate), so it expects no handshake"
    : "The first message has no valid envelope";
  if (ask) client.writeFailure(ask.high, ask.low, text);
  void client.end(new RpcError("PROTOCOL_ERROR", text));
}

/** A loopback address on another machine would lead to this one, so such a peer counts as having none. */
function reachable(address: RpcAddress | undefined, { client }: Channel): RpcAddress | undefined {
  return address && isLoopback(address.host) && !isLoopback(client.remoteAddress.host) ? undefined : address;
}

function readHello(body: ByteReader): Hello | undefined {
  return parseHello(ifPossible(() => readStringStream(body)));
}
