import type { Delivery } from "../../../common/errors.js";
import type { Metadata, Peer } from "../../../common/ref.js";
import { nextTurn, Waiters } from "../../../common/waiting.js";
import type { CallServices, EndpointRef, Route } from "../../calls/endpoint-ref.js";
import type { PendingAsk } from "../../calls/pending-ask.js";
import { inboxCapacity, type Load, reaches, windowForSends } from "../../dispatch/capacity.js";
import type { HostCalls } from "./host-calls.js";

/** The sends to one endpoint that the host has not yet found room for. */
interface Lane {
  messages: number;
  bytes: number;
  readonly confirmed: Waiters;
}

/** Stands for one of the host's routes, which makes the real calls. */
export class GuestRoute implements Route {
  readonly services: CallServices;
  peer: Peer;
  readonly #host: HostCalls;
  readonly #window: Load;
  readonly #lanes = new Map<string, Lane>();

  constructor(host: HostCalls, peer: Peer) {
    this.services = host.services;
    this.peer = peer;
    this.#host = host;
    this.#window = windowForSends(inboxCapacity(host.services.settings).window);
  }

  ask(ask: PendingAsk, message: unknown): void {
    const host = this.#host;
    const id = host.ask(ask, message);
    // The host keeps the time, since it alone knows how far the ask got.
    this.services.deadlines.remove(ask);
    const isToSelf = this === host.self.route && ask.target.name === host.self.name;
    const blocker = isToSelf ? host.loneRun : undefined;
    ask.carrier = {
      get delivery(): Delivery {
        return blocker && blocker === host.loneRun ? "not-handled" : "unknown";
      },
      abandon: () => host.link.tell("cancel", id),
    };
  }

  send(target: EndpointRef, message: unknown, metadata: Metadata | undefined): boolean {
    const size = this.#host.send(target, message, metadata);
    const open = this.#lanes.get(target.name);
    const lane = open ?? { messages: 0, bytes: 0, confirmed: new Waiters() };
    lane.messages++;
    lane.bytes += size;
    if (!open) void this.#confirm(target, lane);
    return !reaches(lane, this.#window);
  }

  async drained(name: string): Promise<void> {
    const lane = this.#lanes.get(name);
    if (!lane || !reaches(lane, this.#window)) return nextTurn();
    while (reaches(lane, this.#window)) await lane.confirmed.wait();
  }

  /** The host hears each question after the sends before it, so one answer covers them all. */
  async #confirm(target: EndpointRef, lane: Lane): Promise<void> {
    this.#lanes.set(target.name, lane);
    while (lane.messages > 0) {
      const { messages, bytes } = lane;
      // If the wait fails then so did the sends, and the host has made dead letters of them.
      await this.#host.call("drained", [target]).catch(() => {});
      lane.messages -= messages;
      lane.bytes -= bytes;
      lane.confirmed.wake();
    }
    this.#lanes.delete(target.name);
  }
}
