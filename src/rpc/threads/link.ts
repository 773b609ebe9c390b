import type { Packet } from "./protocol.js";

/** A Worker, or a guest's port to its parent. */
interface Port {
  postMessage(message: unknown, transfer: ArrayBuffer[]): void;
  on(event: "message", listener: (message: [string, ...unknown[]]) => void): unknown;
}

type Notices<T> = Record<keyof T, (...parameters: never[]) => void>;

/** Typed one-way calls to another thread. They arrive in order, which both sides rely on. */
export class Link<Theirs extends Notices<Theirs>> {
  readonly #port: Port;

  constructor(port: Port) {
    this.#port = port;
  }

  tell<Name extends keyof Theirs>(name: Name, ...parameters: Parameters<Theirs[Name]>): void {
    const transfer = (parameters as (Partial<Packet> | undefined)[]).flatMap((each) => each?.transfer ?? []);
    this.#port.postMessage([name, ...parameters], transfer);
  }

  listen<Ours extends Notices<Ours>>(notices: Ours): void {
    this.#port.on("message", (message) => {
      // The endpoint's module, or a library in it, may use the same port for messages of its own.
      if (!Array.isArray(message) || !Object.hasOwn(notices, message[0])) return;
      const [name, ...parameters] = message;
      notices[name as keyof Ours](...(parameters as never[]));
    });
  }
}

/** Of a packet that is about to be sent, or has arrived. */
export function sizeOf({ transfer }: Packet): number {
  return transfer.reduce((sum, memory) => sum + memory.byteLength, 0);
}
