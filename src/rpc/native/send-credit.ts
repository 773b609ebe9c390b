import type { ByteReader } from "../../common/bytes.js";
import { Queue } from "../../common/queue.js";
import type { EndpointRef } from "../calls/endpoint-ref.js";
import { LARGEST_WINDOW, type Load, MAX_SENDS_IN_WINDOW, reaches } from "../dispatch/capacity.js";
import type { KeepAlive } from "../keep-alive.js";
import { protocolError, readName } from "./protocol.js";

/** Stands for an ask's content, which is not kept. An ask learns its fate from its reply. */
export const AN_ASK: unique symbol = Symbol("ask");

export class InFlight implements Load {
  /** Whose entry this is. A ref may remember it for longer. */
  owner: SendCredit | undefined;
  messages = 0;
  bytes = 0;
  sends = 0;
  /** The newest of the messages, from the first send on. An endpoint that is only asked never needs it. */
  contents: Queue<unknown> | undefined = undefined;

  constructor(owner: SendCredit) {
    this.owner = owner;
  }

  disown(): void {
    this.owner = this.contents = undefined;
  }
}

/** What has been written to each of a peer's endpoints, and not yet confirmed by credit. */
export class SendCredit {
  readonly #window: Load;
  readonly #endpoints = new Map<string, InFlight>();
  readonly #keepAlive: KeepAlive;
  #sends = 0;

  constructor(window: Load, keepAlive: KeepAlive) {
    // Sends are kept until they are confirmed, so a peer must not choose how many that is.
    this.#window = {
      messages: Math.min(window.messages, LARGEST_WINDOW.messages),
      bytes: Math.min(window.bytes, LARGEST_WINDOW.bytes),
    };
    this.#keepAlive = keepAlive;
  }

  get hasUnconfirmedSends(): boolean {
    return this.#sends > 0;
  }

  /** Any room at all admits one message, however large. */
  allows(target: EndpointRef): boolean {
    const inFlight = this.#find(target);
    return !inFlight || (!reaches(inFlight, this.#window) && inFlight.sends < MAX_SENDS_IN_WINDOW);
  }

  spend(target: EndpointRef, bytes: number, content: unknown): void {
    const inFlight = this.#find(target) ?? this.#open(target);
    inFlight.messages++;
    inFlight.bytes += bytes;
    if (content !== AN_ASK) {
      inFlight.contents ??= new Queue();
      inFlight.sends++;
      if (this.#sends++ === 0) this.#keepAlive.hold();
    }
    inFlight.contents?.push(content);
  }

  receive(record: ByteReader): void {
    while (record.remaining > 0) {
      const endpoint = readName(record);
      const messages = record.u32();
      const bytes = record.u32();
      const inFlight = this.#endpoints.get(endpoint);
      if (!inFlight || messages > inFlight.messages || bytes > inFlight.bytes) {
        throw protocolError("credit for messages that were not sent");
      }
      inFlight.messages -= messages;
      inFlight.bytes -= bytes;
      const { contents } = inFlight;
      while (contents && contents.length > inFlight.messages) this.#confirm(inFlight, contents.shift());
      if (inFlight.messages > 0) continue;
      this.#endpoints.delete(endpoint);
      inFlight.disown();
    }
  }

  /** Passes on each send that the peer may never have got. */
  close(unconfirmed: (endpoint: string, content: unknown) => void): void {
    for (const [endpoint, inFlight] of this.#endpoints) {
      for (const content of inFlight.contents?.takeAll() ?? []) {
        this.#confirm(inFlight, content);
        if (content !== AN_ASK) unconfirmed(endpoint, content);
      }
      inFlight.disown();
    }
    this.#endpoints.clear();
  }

  /** A ref remembers its entry, since among thousands of names a lookup misses the CPU's cache several times. */
  #find(target: EndpointRef): InFlight | undefined {
    if (target.inFlight?.owner !== this) target.inFlight = this.#endpoints.get(target.name);
    return target.inFlight;
  }

  #open(target: EndpointRef): InFlight {
    const inFlight = new InFlight(this);
    this.#endpoints.set(target.name, inFlight);
    target.inFlight = inFlight;
    return inFlight;
  }

  #confirm(inFlight: InFlight, content: unknown): void {
    if (content === AN_ASK) return;
    inFlight.sends--;
    if (--this.#sends === 0) this.#keepAlive.release();
  }
}
