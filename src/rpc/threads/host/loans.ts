import type { Peer } from "../../../common/ref.js";
import type { JavaObject } from "../../../java/index.js";
import { EndpointRef, type Route } from "../../calls/endpoint-ref.js";
import { RemotePeer } from "../../remote/remote-peer.js";
import type { JavaHandle, PeerLoan, RefHandle } from "../protocol.js";
import type { Handles } from "../values.js";

interface Loan {
  readonly id: number;
  readonly object: object;
  /** A count, because the guest's word that it is done may cross a notice that lends it again. */
  times: number;
}

/** Keeps the objects that one guest has a number for, until its copies of them are collected. */
export class Loans implements Handles {
  readonly isHost = true;
  readonly #byId = new Map<number, Loan>();
  readonly #byObject = new Map<object, Loan>();
  #lastId = 0;

  has(object: object): boolean {
    return this.#byObject.has(object);
  }

  ofPeer(peer: Peer): PeerLoan {
    const isConnected = !(peer instanceof RemotePeer) || peer.isConnected;
    return { loan: this.#lend(peer), id: peer.id, address: peer.address, isConnected };
  }

  ofRef({ route, name, address, peer }: EndpointRef): RefHandle {
    return { kind: "ref", loan: this.#lend(route), name, address, peer: this.ofPeer(peer) };
  }

  ofJava(object: JavaObject): JavaHandle {
    const { className, blockData } = object;
    return { kind: "java", loan: this.#lend(object), head: { className, blockData } };
  }

  toRef({ loan, name, address }: RefHandle): EndpointRef {
    return new EndpointRef(this.#byId.get(loan)?.object as Route, name, address);
  }

  toJava({ loan }: JavaHandle): JavaObject {
    return this.#byId.get(loan)?.object as JavaObject;
  }

  takeBack(id: number, times: number): void {
    const loan = this.#byId.get(id) as Loan;
    loan.times -= times;
    if (loan.times > 0) return;
    this.#byId.delete(id);
    this.#byObject.delete(loan.object);
  }

  #lend(object: object): number {
    let loan = this.#byObject.get(object);
    if (!loan) {
      loan = { id: ++this.#lastId, object, times: 0 };
      this.#byId.set(loan.id, loan);
      this.#byObject.set(object, loan);
    }
    loan.times++;
    return loan.id;
  }
}
