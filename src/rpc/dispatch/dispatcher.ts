import { RpcError } from "../../common/errors.js";
import { checkOption } from "../../common/options.js";
import { quote } from "../../common/text.js";
import { finishesWithin } from "../../common/waiting.js";
import { endpointName } from "../calls/call-options.js";
import type { EndpointRef } from "../calls/endpoint-ref.js";
import { Interceptors } from "../calls/interceptors.js";
import type { EndpointDefinition } from "../endpoint.js";
import type { RpcEnv } from "../env.js";
import type { Events } from "../events.js";
import type { Settings } from "../options.js";
import { type Capacity, inboxCapacity, type Load } from "./capacity.js";
import { checkEndpoint } from "./handlers.js";
import { Inbox, type InboxServices } from "./inbox.js";
import type { InboxMessage } from "./inbox-message.js";
import { MessageLoop } from "./message-loop.js";
import { NetworkEvents } from "./network-events.js";

export interface EndpointData {
  readonly name: string;
  readonly endpoint: EndpointDefinition;
  readonly ref: EndpointRef;
  readonly inbox: Inbox;
}

/** Maps each endpoint's name to its inbox, and posts messages and network events there. */
export class Dispatcher {
  readonly capacity: Capacity;
  readonly #services: InboxServices;
  readonly #endpoints = new Map<string, EndpointData>();
  /** These outlive their names, until they have stopped and owe no reply. */
  readonly #inboxes = new Set<Inbox>();
  readonly #listeners = new Map<string, NetworkEvents>();
  /** The endpoints whose refs have been sent to a peer. */
  readonly #exported = new Set<string>();
  readonly #exportsChanged: () => void;
  /** While draining, endpoints can still call each other, but peers are turned away. */
  #state: "open" | "draining" | "closed" = "open";

  constructor(env: RpcEnv, settings: Settings, events: Events, exportsChanged: () => void) {
    this.capacity = inboxCapacity(settings);
    this.#exportsChanged = exportsChanged;
    this.#services = {
      env,
      settings,
      events,
      loop: new MessageLoop(),
      capacity: this.capacity,
      incoming: Interceptors.for("incoming", settings.interceptors),
      stopping: ({ ref }) => this.#unregister(ref.name),
      retired: (inbox) => this.#inboxes.delete(inbox),
    };
  }

  get hasExports(): boolean {
    return this.#exported.size > 0;
  }

  /** The library's own endpoints are not `intercepted`. */
  register(ref: EndpointRef, endpoint: unknown, intercepted = true): void {
    const { name } = ref;
    checkOption("endpoint name", name, endpointName);
    checkEndpoint(name, endpoint);
    if (this.#state !== "open") throw envStopped();
    if (this.#endpoints.has(name)) {
      throw new RpcError("ENDPOINT_EXISTS", `There is already an endpoint named ${quote(name)}`);
    }
    const services = intercepted ? this.#services : { ...this.#services, incoming: undefined };
    const inbox = new Inbox(services, ref, endpoint);
    this.#endpoints.set(name, { name, endpoint, ref, inbox });
    this.#inboxes.add(inbox);
    const listener = NetworkEvents.for(inbox, endpoint);
    if (listener) this.#listeners.set(name, listener);
  }

  find(name: string): EndpointData | undefined {
    return this.#endpoints.get(name);
  }

  all(): EndpointData[] {
    return [...this.#endpoints.values()];
  }

  markExported(name: string): void {
    if (this.#exported.has(name) || !this.#endpoints.has(name)) return;
    this.#exported.add(name);
    this.#exportsChanged();
  }

  /**
   * Posts the message, or refuses it. Returns the inbox that took it.
   * A sender that credit governs brings its own `limit`, and the inbox where this name last led.
   */
  post(message: InboxMessage, limit?: Load, lastInbox?: Inbox): Inbox | undefined {
    const inbox = lastInbox?.isOpen ? lastInbox : this.#endpoints.get(message.endpoint)?.inbox;
    const { full, overflowing } = this.capacity;
    const { maxMessageBytes, maxInboxSenders } = this.#services.settings;
    if (this.#state !== "open" && (!inbox || message.body)) {
      message.refuse(envStopped());
    } else if (!inbox) {
      message.refuse(endpointNotFound(message.endpoint));
    } else if (message.size > maxMessageBytes) {
      message.refuse(tooLarge(message.size, maxMessageBytes));
    } else if (inbox.backlog.isFullFor(message.source, limit ?? (message.wantsReply ? full : overflowing))) {
      message.refuse(inboxFull(message.endpoint, "maxInboxMessages, maxInboxBytes"));
    } else if (inbox.backlog.hasTooManySenders(message.source, maxInboxSenders)) {
      message.refuse(inboxFull(message.endpoint, "maxInboxSenders"));
    } else {
      inbox.post(message);
      return inbox;
    }
    return undefined;
  }

  /** An env that is shutting down tells its endpoints nothing of the connections that it loses. */
  postToAll(post: (listener: NetworkEvents) => void): void {
    if (this.#state === "open") for (const listener of this.#listeners.values()) post(listener);
  }

  /** Stops the endpoint of this name, and waits for any that had the name and is still stopping. */
  async stop(name: string): Promise<void> {
    const current = this.#endpoints.get(name)?.inbox;
    const inboxes = current ? [current] : [...this.#inboxes].filter(({ ref }) => ref.name === name);
    await Promise.all(inboxes.map((inbox) => inbox.stop()));
  }

  /** Lets the endpoints finish their work together for up to `graceMs`, and then each stops when it can. */
  async drain(graceMs: number): Promise<void> {
    this.#state = "draining";
    const inboxes = [...this.#inboxes];
    for (const inbox of inboxes) inbox.announceStop();
    await finishesWithin(graceMs, finishWork(inboxes));
    await retire(inboxes);
  }

  /** Gives up on whatever draining left, and counts it. */
  close(reason: RpcError): { queued: number; running: number } {
    this.#state = "closed";
    const total = { queued: 0, running: 0 };
    for (const inbox of this.#inboxes) {
      const left = inbox.abandon(reason);
      total.queued += left.queued;
      total.running += left.running;
    }
    return total;
  }

  #unregister(name: string): void {
    this.#endpoints.delete(name);
    this.#listeners.delete(name);
    if (this.#exported.delete(name)) this.#exportsChanged();
  }
}

/** A frame may be somewhat longer than a message, so the transport lets this one through. */
function tooLarge(bytes: number, limit: number): RpcError {
  return new RpcError(
    "LIMIT_EXCEEDED",
    `A message of ${bytes} bytes is larger than maxMessageBytes (${limit})`,
  );
}

function inboxFull(name: string, limits: string): RpcError {
  const text = `The inbox of ${quote(name)} is full (${limits})`;
  return new RpcError("OVERLOADED", `${text}. The message was not handled, and is safe to retry`);
}

async function finishWork(inboxes: readonly Inbox[]): Promise<void> {
  while (!inboxes.every((inbox) => inbox.isIdle)) {
    for (const inbox of inboxes) await inbox.until(() => inbox.isIdle);
  }
  // Those that owe detached replies stop first, since their onStop may be what ends that work.
  await retire(inboxes.filter((inbox) => inbox.unfinished > 0));
}

async function retire(inboxes: readonly Inbox[]): Promise<void> {
  await Promise.all(inboxes.map((inbox) => inbox.stop()));
  for (const inbox of inboxes) await inbox.until(() => inbox.unfinished === 0);
}

export function envStopped(): RpcError {
  return new RpcError("ENV_STOPPED", "The RpcEnv has been shut down");
}

export function endpointNotFound(name: string): RpcError {
  return new RpcError("ENDPOINT_NOT_FOUND", `There is no endpoint named ${quote(name)}`);
}
