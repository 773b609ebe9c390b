import type { ShapeTable } from "../codec/index.js";
import { isLoopback } from "../common/address.js";
import { systemClock } from "../common/clock.js";
import type { DeadLetters } from "../common/events.js";
import type { KeepAlive } from "../common/keep-alive.js";
import type { Limits } from "../common/limits.js";
import type { Peer } from "../common/ref.js";
import type { ConnectionSetup } from "../dialects/connection.js";
import { NativeConnection } from "../dialects/native/connection.js";
import type { Hello } from "../dialects/native/hello.js";
import type { Payloads } from "../dialects/payloads.js";
import { SparkConnection } from "../dialects/spark/connection.js";
import type { Dispatcher } from "../dispatch/dispatcher.js";
import { shareOf } from "../flow/capacity.js";
import { InboxBudgets } from "../flow/inbox-budget.js";
import type { Load } from "../flow/load.js";
import { STREAM_GROWTH_BYTES } from "../flow/stream-window.js";
import type { JavaCodec } from "../java/codec.js";
import type { ScalaLine } from "../java/index.js";
import type { TransportClient } from "../transport/client.js";
import type { Channel } from "./channel.js";
import type { Peers } from "./peers.js";
import type { RemoteRefs } from "./refs.js";
import type { RemotePeer } from "./remote-peer.js";

export interface ConnectionParts {
  readonly limits: Limits;
  readonly payloads: Payloads;
  readonly letters: DeadLetters;
  readonly keepAlive: KeepAlive;
  readonly dispatcher: Pick<Dispatcher, "post" | "capacity">;
  readonly peers: Pick<Peers, "remove" | "connections">;
  readonly refs: RemoteRefs;
  readonly growsStreamWindows: boolean;
}

/** Makes the connection for a peer in either dialect, and joins it to this env's inboxes and refs. */
export class ConnectionFactory {
  readonly #parts: ConnectionParts;
  readonly #inboxBudgets: InboxBudgets;
  readonly #streamBudget = { freeBytes: STREAM_GROWTH_BYTES };
  #creditedLimit: Load & { readonly senders: number } = { senders: -1, messages: 0, bytes: 0 };

  constructor(parts: ConnectionParts) {
    this.#parts = parts;
    this.#inboxBudgets = new InboxBudgets(parts.dispatcher.capacity.limit, systemClock);
  }

  /** The credit that our hello grants the peer for each of our endpoints. */
  windowsOf({ rank }: Channel): { window: Load; share: Load } {
    const { capacity } = this.#parts.dispatcher;
    return { window: capacity.window, share: shareOf(capacity, rank) };
  }

  native(channel: Channel, peer: RemotePeer, shapes: ShapeTable, hello: Hello): NativeConnection {
    const { limits, dispatcher, refs, growsStreamWindows } = this.#parts;
    const { client } = channel;
    return new NativeConnection({
      ...this.#shared(client, peer),
      deliver: (message) => dispatcher.post(message, this.#limitUnderCredit()),
      refs: refs.resolverFor(peer, hello.address, !isOnAnotherMachine(client)),
      shapes,
      limits,
      theirLimits: hello,
      ourWindow: this.windowsOf(channel).share,
      theirWindow: hello.share,
      budgets: this.#inboxBudgets,
      streamBudget: growsStreamWindows ? this.#streamBudget : undefined,
    });
  }

  /** Makes one end of the env's connection to itself. */
  loopback(client: TransportClient, self: Peer, shapes: ShapeTable): NativeConnection {
    const { limits, dispatcher, refs, growsStreamWindows } = this.#parts;
    const share = shareOf(dispatcher.capacity, 1);
    return new NativeConnection({
      ...this.#parts,
      client,
      peer: self,
      // Both ends are in this env, so only the sending end reports a dead letter.
      letters: {
        deadLetter: (letter) => letter.direction === "outgoing" && this.#parts.letters.deadLetter(letter),
      },
      closed() {},
      deliver: (message) => dispatcher.post(message, this.#limitUnderCredit()),
      refs: refs.loopbackResolver(),
      shapes,
      theirLimits: limits,
      ourWindow: share,
      theirWindow: share,
      budgets: this.#inboxBudgets,
      streamBudget: growsStreamWindows ? this.#streamBudget : undefined,
    });
  }

  spark(client: TransportClient, peer: RemotePeer, java: JavaCodec, scala?: ScalaLine): SparkConnection {
    const { limits, dispatcher, refs } = this.#parts;
    return new SparkConnection({
      ...this.#shared(client, peer),
      deliver: (message) => dispatcher.post(message),
      refs: refs.resolverFor(peer, undefined, false),
      java,
      scala,
      limits,
    });
  }

  #shared(client: TransportClient, peer: RemotePeer): Omit<ConnectionSetup, "deliver"> {
    const { payloads, letters, keepAlive, peers } = this.#parts;
    return {
      client,
      peer,
      payloads,
      letters,
      keepAlive,
      closed: (it, reason) => peers.remove(peer, it, reason),
    };
  }

  /**
   * The most that the open connections' credit can let into one inbox. Only senders that keep reconnecting for
   * fresh credit can reach this limit.
   */
  #limitUnderCredit(): Load {
    const { peers, dispatcher, limits } = this.#parts;
    const senders = peers.connections.size;
    if (senders === this.#creditedLimit.senders) return this.#creditedLimit;
    const { limit, window } = dispatcher.capacity;
    this.#creditedLimit = {
      senders,
      messages: 2 * limit.messages + senders * window.messages,
      bytes: 2 * limit.bytes + senders * (window.bytes + limits.maxMessageBytes),
    };
    return this.#creditedLimit;
  }
}

export function isOnAnotherMachine({ pipe }: TransportClient): boolean {
  return pipe.remoteAddress !== undefined && !isLoopback(pipe.remoteAddress.host);
}
