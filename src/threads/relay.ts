import { EndpointRef } from "../calls/endpoint-ref.js";
import { messageOf, RpcError } from "../common/errors.js";
import type { DeadLetters } from "../common/events.js";
import type { Peer } from "../common/ref.js";
import { WeakValueMap } from "../common/weak-value-map.js";
import type { InboxMessage, MessageSource } from "../dispatch/inbox-message.js";
import type { Backpressure } from "../flow/receive-credit.js";
import type { JavaObject } from "../java/index.js";
import { RemotePeer } from "../peers/remote-peer.js";
import { serve, type ThreadConnection } from "./connection.js";
import type { Ticket, Tickets } from "./handles.js";
import type { GuestMethods, RelayHeader } from "./protocol.js";

/** Acts in the async context of the handler of this request. */
type Within = (request: number | null, action: () => void) => void;

/** Makes a guest's calls on its behalf, so that they share the env's connections, order and interceptors. */
export class Relay implements Tickets {
  guest!: ThreadConnection<GuestMethods>;
  /** The peers that the guest has been told of, by id. */
  readonly peers = new WeakValueMap<string, Peer>();
  readonly #within: Within;
  readonly #letters: DeadLetters;
  /** The refs and Java objects that the guest has copies of. Each is kept until its copy is garbage collected. */
  readonly #originals = new Map<number, { readonly value: object; peer?: Peer }>();
  readonly #asks = new Set<AbortController>();
  #lastTicket = 0;

  constructor(within: Within, letters: DeadLetters) {
    this.#within = within;
    this.#letters = letters;
  }

  get isIdle(): boolean {
    return this.#asks.size === 0;
  }

  /** Makes a peer's copy for the guest, which keeps a connected peer until its hooks have seen it disconnect. */
  describePeer(peer: Peer, isKept = peer instanceof RemotePeer && peer.isConnected): Peer {
    const copy = { id: peer.id, address: peer.address };
    this.peers.set(peer.id, peer);
    if (isKept) this.guest.tell("keepPeer", copy);
    return copy;
  }

  describe(value: object): Ticket {
    const ticket = ++this.#lastTicket;
    const { name, address, peer, className, blockData } = value as EndpointRef & JavaObject;
    this.#originals.set(ticket, { value, peer });
    if (value instanceof EndpointRef)
      return { ticket, ref: { name, address, peer: this.describePeer(peer) } };
    return { ticket, java: { className, blockData } };
  }

  restore({ ticket }: Ticket): object {
    return this.#originals.get(ticket)?.value as object;
  }

  takeBack(ticket: number): void {
    this.#originals.delete(ticket);
  }

  /** Lets the guest's asks go on, although its connection is about to close. */
  letAsksFinish(): void {
    this.#asks.clear();
  }

  deliver(message: InboxMessage): Backpressure<MessageSource> | undefined {
    if (!message.wantsReply) return this.#send(message);
    void serve(message, (content) => new Promise((resolve) => this.#ask(message, content, resolve)));
    return undefined;
  }

  #ask(message: InboxMessage, content: unknown, resolve: (reply: Promise<unknown>) => void): void {
    const [ticket, request, waitForPeer, metadata] = headerOf(message);
    const target = this.restore({ ticket }) as EndpointRef;
    const controller = new AbortController();
    const timeoutMs = message.timeoutMs || Infinity;
    const options = { timeoutMs, waitForPeer, signal: controller.signal, metadata: metadata ?? undefined };
    const ended = (): void => {
      this.#asks.delete(controller);
      const original = this.#originals.get(ticket);
      if (!original || original.peer === target.peer) return;
      original.peer = target.peer;
      this.guest.tell("refMoved", { ticket, peer: this.describePeer(target.peer) });
    };
    this.#asks.add(controller);
    message.handover = {
      recall: () => false,
      abort: (why) => this.#asks.has(controller) && controller.abort(why),
    };
    this.#within(request, () => {
      resolve(target.ask(content, options).finally(ended));
    });
  }

  /** Makes one of the guest's sends. The guest's call has already returned, so a throw becomes a dead letter. */
  #send(message: InboxMessage): Backpressure<MessageSource> | undefined {
    let target: EndpointRef | undefined;
    let hasRoom = true;
    try {
      message.source.read(message);
      const [ticket, request, , metadata] = headerOf(message);
      target = this.restore({ ticket }) as EndpointRef;
      const { send } = target;
      this.#within(request, () => {
        hasRoom = send(message.content, metadata ? { metadata } : undefined);
      });
    } catch (cause) {
      const error =
        cause instanceof RpcError ? cause : new RpcError("UNENCODABLE", messageOf(cause), { cause });
      const { peer, name: endpoint } = target ?? { peer: message.source.peer, name: message.endpoint };
      this.#letters.deadLetter({ direction: "outgoing", peer, endpoint, message: message.content, error });
    }
    message.finish();
    // The guest gets no more credit until the real receiver has room.
    return hasRoom
      ? undefined
      : { holdsBack: () => true, whenRoom: (_, resume) => target?.drained().then(resume) };
  }
}

function headerOf({ metadata }: InboxMessage): RelayHeader {
  return JSON.parse(metadata?.header as string);
}
