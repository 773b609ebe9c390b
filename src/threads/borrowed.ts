import type { Caller } from "../calls/caller.js";
import { EndpointRef } from "../calls/endpoint-ref.js";
import type { Route } from "../calls/route.js";
import type { EndpointAddress } from "../common/address.js";
import { RpcError } from "../common/errors.js";
import type { Metadata, Peer } from "../common/ref.js";
import { Waitlist } from "../common/waitlist.js";
import { WeakValueMap } from "../common/weak-value-map.js";
import type { MessageQueue } from "../dialects/connection.js";
import type { ThreadConnection } from "./connection.js";
import { HandlerScopes } from "./handler-scopes.js";
import type { Loan, Loans } from "./handles.js";
import { emptyCopy } from "./java-objects.js";
import type { HostMethods, RelayTerms } from "./protocol.js";

type LentRoute = Route & { peer: Peer };

/** A guest's copies of the host's peers, refs and Java objects. Calls to those refs go by way of the host. */
export class Borrowed implements Loans, MessageQueue {
  host!: ThreadConnection<HostMethods>;
  readonly scopes = new HandlerScopes((request) => this.host.tell("forgetScope", request));
  readonly #caller: Caller;
  readonly #loans = new WeakMap<object, number>();
  readonly #routes = new WeakValueMap<number, LentRoute>();
  readonly #collected = new FinalizationRegistry<number>((loan) => this.host.tell("giveBack", loan));
  readonly #peers = new WeakValueMap<string, Peer>();
  readonly #awaitingCredit = new Waitlist<string>();

  constructor(caller: Caller) {
    this.#caller = caller;
  }

  /** One object for each peer, so that `===` works. */
  peer(copy: Peer): Peer {
    const peer = this.#peers.get(copy.id) ?? copy;
    this.#peers.set(peer.id, peer);
    return peer;
  }

  refMoved(loan: number, peer: Peer): void {
    const route = this.#routes.get(loan);
    if (route) route.peer = this.peer(peer);
  }

  restore({ loan, ref, java }: Loan): object {
    const copy = ref
      ? this.#routeFor(loan, this.peer(ref.peer))
      : emptyCopy(java as NonNullable<Loan["java"]>);
    this.#loans.set(copy, loan);
    this.#collected.register(copy, loan);
    return ref ? new EndpointRef(this.#caller, copy as Route, ref.name, ref.address) : copy;
  }

  describe(value: object): Loan {
    const loan = this.#loans.get(value instanceof EndpointRef ? value.route : value);
    if (loan !== undefined) return { loan };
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

  #routeFor(loan: number, peer: Peer): LentRoute {
    const { native } = this.host;
    // The loan picks the endpoint. The name only gives each endpoint its own credit, and may be cut short.
    const nameOf = ({ name }: EndpointAddress): string =>
      `to ${route.peer.id} ${name}`.slice(0, 300).toWellFormed();
    const to = (target: EndpointAddress): EndpointAddress => ({ name: nameOf(target), address: undefined });
    const terms = (metadata: Metadata | undefined, waitForPeer = false): Metadata => {
      const all: RelayTerms = [loan, this.scopes.request ?? null, waitForPeer, metadata ?? null];
      return { terms: JSON.stringify(all) };
    };
    const route: LentRoute = {
      peer,
      ask(ask, message): void {
        // The host keeps the time, since it alone knows how far the ask got.
        ask.stopClock();
        native.writeAsk(
          to(ask.target),
          message,
          terms(ask.metadata, ask.options?.waitForPeer),
          ask,
          ask.timeoutMs,
        );
      },
      send(target, message, metadata): boolean {
        native.writeSend(to(target), message, terms(metadata));
        return native.canWrite(nameOf(target));
      },
      whenRoom: (target, resume) =>
        native.canWrite(nameOf(target)) ? undefined : this.#awaitingCredit.add(nameOf(target), resume),
    };
    this.#routes.set(loan, route);
    return route;
  }
}
