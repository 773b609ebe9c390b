import { RpcError } from "../../../common/errors.js";
import type { Peer } from "../../../common/ref.js";
import type { JavaObject } from "../../../java/index.js";
import { EndpointRef, type Route } from "../../calls/endpoint-ref.js";
import { emptyCopy } from "../java-objects.js";
import type { JavaHandle, PeerLoan, RefHandle } from "../protocol.js";
import type { Handles } from "../values.js";

interface Loan {
  readonly id: number;
  readonly copy: WeakRef<object>;
  times: number;
}

type MovableRoute = Route & { peer: Peer };

/** One object for each that the host has lent, so that `===` works. Each is given back once collected. */
export class Borrowed implements Handles {
  readonly isHost = false;
  readonly #newRoute: (peer: Peer) => MovableRoute;
  readonly #loans = new Map<number, Loan>();
  readonly #ids = new WeakMap<object, number>();
  readonly #collected: FinalizationRegistry<Loan>;
  /** Held, as on the host, so that a connected peer can key a WeakMap. */
  readonly #connected = new Set<Peer>();

  constructor(newRoute: (peer: Peer) => MovableRoute, giveBack: (id: number, times: number) => void) {
    this.#newRoute = newRoute;
    this.#collected = new FinalizationRegistry((loan) => {
      if (this.#loans.get(loan.id) === loan) this.#loans.delete(loan.id);
      giveBack(loan.id, loan.times);
    });
  }

  toPeer({ loan, id, address, isConnected }: PeerLoan): Peer {
    const peer = this.#borrow(loan, () => ({ id, address }));
    if (isConnected) this.#connected.add(peer);
    else this.#connected.delete(peer);
    return peer;
  }

  toRef(handle: RefHandle): EndpointRef {
    const peer = this.toPeer(handle.peer as PeerLoan);
    const route = this.#borrow(handle.loan, () => this.#newRoute(peer));
    route.peer = peer;
    return new EndpointRef(route, handle.name, handle.address);
  }

  toJava({ loan, head }: JavaHandle): JavaObject {
    return this.#borrow(loan, () => emptyCopy(head as NonNullable<typeof head>));
  }

  ofRef({ route, name, address }: EndpointRef): RefHandle {
    return { kind: "ref", loan: this.#idOf(route, "A ref"), name, address };
  }

  ofJava(object: JavaObject): JavaHandle {
    return { kind: "java", loan: this.#idOf(object, "A JavaObject") };
  }

  #idOf(object: object, what: string): number {
    const id = this.#ids.get(object);
    if (id !== undefined) return id;
    throw new RpcError("UNENCODABLE", `${what} cannot leave a thread unless it came from the endpoint's env`);
  }

  #borrow<T extends object>(id: number, make: () => T): T {
    const known = this.#loans.get(id);
    const held = known?.copy.deref();
    if (known && held) {
      known.times++;
      return held as T;
    }
    const copy = make();
    const loan = { id, copy: new WeakRef(copy), times: 1 };
    this.#loans.set(id, loan);
    this.#ids.set(copy, id);
    this.#collected.register(copy, loan);
    return copy;
  }
}
