import type { Caller } from "../calls/caller.js";
import { EndpointRef } from "../calls/endpoint-ref.js";
import type { Route } from "../calls/route.js";
import type { EndpointAddress } from "../common/address.js";
import { RpcError } from "../common/errors.js";
import type { Metadata, Peer } from "../common/ref.js";
import { Wakeups } from "../common/wakeups.js";
import { WeakValueMap } from "../common/weak-value-map.js";
import type { MessageQueue } from "../dialects/connection.js";
import type { ThreadConnection } from "./connection.js";
import { HandlerScopes } from "./handler-scopes.js";
import type { Ticket, Tickets } from "./handles.js";
import { emptyCopy } from "./java-objects.js";
import type { HostMethods, RelayHeader } from "./protocol.js";

type TicketRoute = Route & { peer: Peer };

/** A guest's copies of the host's peers, refs and Java objects. Calls to those refs go by way of the host. */
export class GuestCopies implements Tickets, MessageQueue {
  host!: ThreadConnection<HostMethods>;
  readonly scopes = new HandlerScopes((request) => this.host.tell("forgetScope", request));
  readonly #caller: Caller;
  readonly #tickets = new WeakMap<object, number>();
  readonly #routes = new WeakValueMap<number, TicketRoute>();
  readonly #collected = new FinalizationRegistry<number>((ticket) => this.host.tell("giveBack", ticket));
  readonly #peers = new WeakValueMap<string, Peer>();
  readonly #awaitingCredit = new Wakeups<string>();

  constructor(caller: Caller) {
    this.#caller = caller;
  }

  /** Returns the same object each time for one peer, so that `===` works. */
  peer(copy: Peer): Peer {
    const peer = this.#peers.get(copy.id) ?? copy;
    this.#peers.set(peer.id, peer);
    return peer;
  }

  refMoved(ticket: number, peer: Peer): void {
    const route = this.#routes.get(ticket);
    if (route) route.peer = this.peer(peer);
  }

  restore({ ticket, ref, java }: Ticket): object {
    const copy = ref
      ? this.#routeFor(ticket, this.peer(ref.peer))
      : emptyCopy(java as NonNullable<Ticket["java"]>);
    this.#tickets.set(copy, ticket);
    this.#collected.register(copy, ticket);
    return ref ? new EndpointRef(this.#caller, copy as Route, ref.name, ref.address) : copy;
  }

  describe(value: object): Ticket {
    const ticket = this.#tickets.get(value instanceof EndpointRef ? value.route : value);
    if (ticket !== undefined) return { ticket };
    throw new RpcError(
      "UNENCODABLE",
      "A ref or a JavaObject cannot leave a thread unless it came from the endpoint's env",
    );
  }

  flush(): void {
    for (const name of this.#awaitingCredit.keys())
      if (this.host.native.canWrite(name)) this.#awaitingCredit.wake(name);
  }

  detach(): void {}

  #routeFor(ticket: number, peer: Peer): TicketRoute {
    const { native } = this.host;
    // The ticket picks the endpoint. The name only gives each endpoint its own credit, and may be cut short.
    const nameOf = ({ name }: EndpointAddress): string =>
      `to ${route.peer.id} ${name}`.slice(0, 300).toWellFormed();
    const to = (target: EndpointAddress): EndpointAddress => ({ name: nameOf(target), address: undefined });
    const header = (metadata: Metadata | undefined, waitForPeer = false): Metadata => {
      const all: RelayHeader = [ticket, this.scopes.request ?? null, waitForPeer, metadata ?? null];
      return { header: JSON.stringify(all) };
    };
    const route: TicketRoute = {
      peer,
      ask(ask, message): void {
        // The host runs the ask's timeout, since only the host knows how far the ask got.
        ask.stopClock?.();
        native.writeAsk(
          to(ask.target),
          message,
          header(ask.metadata, ask.options?.waitForPeer),
          ask,
          ask.timeoutMs,
        );
      },
      send(target, message, metadata): boolean {
        native.writeSend(to(target), message, header(metadata));
        return native.canWrite(nameOf(target));
      },
      whenRoom: (target, resume) =>
        native.canWrite(nameOf(target)) ? undefined : this.#awaitingCredit.add(nameOf(target), resume),
    };
    this.#routes.set(ticket, route);
    return route;
  }
}
