import { AsyncResource } from "node:async_hooks";
import { formatAddress, isSameAddress, type RpcAddress } from "../common/address.js";
import { RpcError } from "../common/errors.js";
import { KeepAlive } from "../common/keep-alive.js";
import { Waiters } from "../common/waiting.js";
import { DuplexPipe } from "../pipes/duplex.js";
import { listenFailed } from "../pipes/listen.js";
import { alreadyOpen, type Listener, type OpeningPipe, type Pipe } from "../pipes/pipe.js";
import { type Conditions, MemorySocket } from "./memory-socket.js";

const FIRST_DIALLING_PORT = 49_152;

/** The way between two machines. Both of them hold the same object. */
interface Link {
  isCut: boolean;
  delayMs: number;
  readonly sockets: Set<MemorySocket>;
}

type Accept = (from: RpcAddress, conditions: () => Conditions) => MemorySocket;

/** One env's place on a test network: it dials and listens for that env. */
export class Machine {
  readonly #host: string;
  /** Every machine on the network, this one included. */
  readonly #all: ReadonlySet<Machine>;
  readonly #networkId: string;
  readonly #thawed = new Waiters();
  readonly #links = new Map<Machine, Link>();
  #listening: { readonly address: RpcAddress; readonly accept: Accept } | undefined;
  #dials = 0;
  #isFrozen = false;
  #isDead = false;

  constructor(host: string, all: ReadonlySet<Machine>, networkId: string) {
    this.#host = host;
    this.#all = all;
    this.#networkId = networkId;
  }

  /** Throws while this machine is frozen or dead. */
  checkConnected(): void {
    if (this.#isDead) throw new RpcError("CONNECT_FAILED", "This env was killed");
    if (this.#isFrozen) throw new RpcError("CONNECT_FAILED", "This env is frozen");
  }

  /** Waits out a freeze, and throws if this machine is dead. */
  async whenConnected(): Promise<void> {
    while (this.#isFrozen && !this.#isDead) await this.#thawed.wait();
    this.checkConnected();
  }

  async listen(port: number, accept: (opening: OpeningPipe) => void): Promise<Listener> {
    const address = Object.freeze({ host: this.#host, port });
    if (this.#machineAt(address)) throw listenFailed(address, "another env of the test network is there");
    this.#listening = {
      address,
      accept: AsyncResource.bind<Accept, void>((from, conditions) => {
        const socket = new MemorySocket(conditions);
        accept(alreadyOpen(pipeTo(from, socket)));
        return socket;
      }),
    };
    // An env that listens on a port holds the process open too.
    const keepAlive = new KeepAlive();
    keepAlive.hold();
    const close = async (): Promise<void> => {
      this.#listening = undefined;
      keepAlive.close();
    };
    return { address, close, socketId: () => `${this.#networkId} ${formatAddress(address)}` };
  }

  dial(address: RpcAddress): OpeningPipe {
    const pipe = this.#connect(address);
    const cancel = (): void => void pipe.then((open) => open.destroy()).catch(() => {});
    return { label: formatAddress(address), stage: "connect", pipe, cancel };
  }

  cut(other: Machine, why = "the test network is cut"): void {
    const link = this.#linkTo(other);
    link.isCut = true;
    for (const socket of link.sockets) socket.reset(why);
  }

  delay(other: Machine, delayMs: number): void {
    const link = this.#linkTo(other);
    link.delayMs = delayMs;
    for (const socket of link.sockets) socket.refresh();
  }

  heal(other: Machine): void {
    this.#linkTo(other).isCut = false;
    this.delay(other, 0);
  }

  freeze(): void {
    this.#isFrozen = true;
  }

  /** Ends the freeze, and heals every link. */
  recover(): void {
    this.#isFrozen = false;
    this.#thawed.wake();
    for (const other of this.#links.keys()) this.heal(other);
  }

  kill(): void {
    this.#isDead = true;
    this.#thawed.wake();
    this.#listening = undefined;
    for (const other of this.#links.keys()) this.cut(other, "an env was killed");
  }

  async #connect(address: RpcAddress): Promise<Pipe> {
    const refused = (why: string): RpcError => new RpcError("CONNECT_FAILED", why);
    if (this.#isDead) throw refused("this env was killed");
    const other = this.#machineAt(address);
    if (other === undefined || !other.#listening) throw refused("no env of the test network listens there");
    const link = this.#linkTo(other);
    if (link.isCut) throw refused("the test network is cut");

    const conditions = (): Conditions => ({
      delayMs: link.delayMs,
      isFrozen: this.#isFrozen || other.#isFrozen,
    });
    const near = new MemorySocket(conditions);
    const from = { host: this.#host, port: FIRST_DIALLING_PORT + this.#dials++ };
    const far = other.#listening.accept(from, conditions);
    near.join(far);
    for (const socket of [near, far]) link.sockets.add(socket.on("close", () => link.sockets.delete(socket)));
    return pipeTo(address, near);
  }

  #machineAt(address: RpcAddress): Machine | undefined {
    return [...this.#all].find((machine) => isSameAddress(address, machine.#listening?.address));
  }

  #linkTo(other: Machine): Link {
    const link = this.#links.get(other) ?? { isCut: false, delayMs: 0, sockets: new Set() };
    this.#links.set(other, link);
    other.#links.set(this, link);
    return link;
  }
}

function pipeTo(address: RpcAddress, socket: MemorySocket): Pipe {
  return new DuplexPipe(socket, formatAddress(address), address);
}
