import { clockMs } from "../common/clock.js";
import { messageOf, type RpcError } from "../common/errors.js";
import { familyPrefix } from "../common/family-name.js";
import { checkOption, checkOptions, rules } from "../common/options.js";
import type { Ref } from "../common/ref.js";
import { finishesWithin } from "../common/waiting.js";
import type { Endpoint } from "../dispatch/endpoint.js";
import { Family } from "../dispatch/family.js";
import type { Fence, KeyHandle } from "../dispatch/family-setup.js";
import type { InboxMessage } from "../dispatch/inbox-message.js";
import { intercepted } from "../dispatch/intercepted-endpoint.js";
import { UserEndpoint } from "../dispatch/user-endpoint.js";
import type { Protocol } from "./endpoint.js";
import type { Parts } from "./parts.js";
import type { Settings } from "./settings.js";
import type { ClusterStats, EndpointStats } from "./stats.js";

/** @internal Gives an env's way to a store. A test network uses it to cut the env off. */
export type Reach = <Store extends object>(store: Store) => Store;

export interface ExtensionHooks {
  /** Runs first in a shutdown, while the env still works. It has `timeoutMs`, half of the shutdown's time. */
  onShutdown?(timeoutMs: number): unknown;
  /** @internal Runs just before the env gives up its address, whether or not `onShutdown` has finished. */
  onStopListening?(): void;
  /** @internal Runs when the env has closed. */
  onClosed?(): void;
  /** @internal A row for the `clusters` of the env's stats. */
  stats?(): ClusterStats;
}

export interface FamilyOptions<F extends Fence> {
  /** The fence for an endpoint that starts now, or a promise after which to ask again. Throw an RpcError to refuse. */
  fenceFor(key: string): F | Promise<void>;
  /** If this or `onStart` throws, the waiting messages fail with START_FAILED, and the next one tries again. */
  create(key: string, fence: F): Protocol | Promise<Protocol>;
  /** An endpoint stops after this long without a message. */
  readonly idleMs: number;
  /** Past this, one that is idle stops to make room. If none is, a new key is refused with OVERLOADED. */
  readonly maxEndpoints: number;
  /** How long `create`, `onStart` and each step of a stop may take before the endpoint is abandoned. Default: 30,000. */
  readonly hookTimeoutMs?: number | undefined;
}

/** @internal For a family whose endpoints this package makes or wraps itself. */
export interface HostedFamilyOptions<F extends Fence> extends Omit<FamilyOptions<F>, "create"> {
  create(key: string, fence: F, handle: KeyHandle): Endpoint | Promise<Endpoint>;
  /** Whether its endpoints take an ask that has an idempotency key. */
  readonly isDurable?: boolean;
  /** Sends on to the key's next owner what an endpoint sent to `context.self` during its handoff. */
  passOn?(key: string, message: InboxMessage): void;
}

/** @internal */
export type HostedFamily = Family;

/** The endpoints named `#family#key`, for every key. Each is made at its first message. */
export interface EndpointFamily {
  /** How many there are now. */
  readonly size: number;
  /** Stops those behind `fence`, and resolves when they have stopped and owe no reply. */
  stop(fence: Fence): Promise<void>;
  /** Makes no more. */
  close(): void;
}

/** What a library that builds on an env, as "flintwire/cluster" does, needs of it. */
export interface Extension {
  /** @internal The env's own parts, for the layers of this package that are loaded apart from it. */
  readonly parts: Parts;
  /** @internal */
  readonly reach: Reach;
  /** Tells the env's logger and diagnostics channel. */
  warn(text: string): void;
  /** Reports a send that the library had to give up. */
  deadLetter(to: Pick<Ref, "name" | "peer">, message: unknown, error: RpcError): void;
  /** @throws ENDPOINT_EXISTS if the env has a family of this name. */
  setupFamily<F extends Fence>(name: string, options: FamilyOptions<F>): EndpointFamily;
  /** @internal */
  hostFamily<F extends Fence>(name: string, options: HostedFamilyOptions<F>): HostedFamily;
  /** Takes the hooks away. */
  close(): void;
}

const HOOKS = {
  onShutdown: rules.function,
  onStopListening: rules.function,
  onClosed: rules.function,
  stats: rules.function,
};

const FAMILY_OPTIONS = {
  fenceFor: rules.function,
  create: rules.function,
  idleMs: rules.duration,
  maxEndpoints: rules.limit,
};

const familyName = rules.rule(
  'text of 1 to 256 characters without a "#"',
  (name) => typeof name === "string" && /^[^#]{1,256}$/.test(name),
);

/** @internal The extensions of one env. */
export class Extensions {
  readonly #parts: Parts;
  readonly #settings: Settings;
  readonly #reach: Reach;
  readonly #hooks = new Map<Extension, ExtensionHooks>();

  constructor(parts: Parts, settings: Settings, reach: Reach = (store) => store) {
    this.#reach = reach;
    this.#parts = parts;
    this.#settings = settings;
  }

  get isEmpty(): boolean {
    return this.#hooks.size === 0;
  }

  get hooks(): ExtensionHooks[] {
    return [...this.#hooks.values()];
  }

  add(hooks: ExtensionHooks): Extension {
    checkOptions("extend", hooks, HOOKS);
    const { events } = this.#parts;
    const extension: Extension = {
      parts: this.#parts,
      reach: this.#reach,
      warn: (text) => events.warning(text),
      deadLetter: ({ name, peer }, message, error) =>
        events.deadLetter({ direction: "outgoing", peer, endpoint: name, message, error }),
      setupFamily: (name, options) => this.#setupFamily(name, options),
      hostFamily: (name, options) => this.#hostFamily(name, options),
      close: () => void this.#hooks.delete(extension),
    };
    this.#hooks.set(extension, hooks);
    return extension;
  }

  /** One row for each family, however many endpoints it has. */
  stats(): EndpointStats[] {
    return [...this.#parts.dispatcher.families].filter(({ isClosed }) => !isClosed).map(familyStats);
  }

  /** Runs the hooks, and returns what is left of `timeoutMs`. */
  async shutDown(timeoutMs: number): Promise<number> {
    const { events, keepAlive } = this.#parts;
    const startedAt = clockMs();
    const run = async (hooks: ExtensionHooks): Promise<void> => {
      try {
        // A turn later, so that a hook which calls `shutdown` finds the one that is under way.
        await Promise.resolve().then(() => hooks.onShutdown?.(timeoutMs / 2));
      } catch (error) {
        events.warning(`An extension's onShutdown threw: ${messageOf(error)}`);
      }
    };
    keepAlive.hold();
    await finishesWithin(
      timeoutMs / 2,
      Promise.all([...this.#hooks.values()].map(run)).then(() => {}),
    );
    keepAlive.release();
    return Math.max(timeoutMs - (clockMs() - startedAt), timeoutMs / 2);
  }

  #setupFamily<F extends Fence>(name: string, options: FamilyOptions<F>): EndpointFamily {
    checkOption("family name", name, familyName);
    checkOption("options for setupFamily", options, rules.object);
    for (const [key, rule] of Object.entries(FAMILY_OPTIONS)) {
      checkOption(`option ${key}`, Reflect.get(options, key), rule);
    }
    if (options.hookTimeoutMs !== undefined)
      checkOption("option hookTimeoutMs", options.hookTimeoutMs, rules.duration);
    return this.#hostFamily<F>(name, {
      idleMs: options.idleMs,
      maxEndpoints: options.maxEndpoints,
      hookTimeoutMs: options.hookTimeoutMs,
      fenceFor: (key) => options.fenceFor(key),
      create: async (key, fence, handle) => new UserEndpoint(handle.name, await options.create(key, fence)),
    });
  }

  #hostFamily<F extends Fence>(name: string, options: HostedFamilyOptions<F>): Family {
    const { dispatcher, local } = this.#parts;
    const { idleMs, maxEndpoints, hookTimeoutMs = 30_000, isDurable = false, passOn } = options;
    const prefix = familyPrefix(name);
    return new Family(dispatcher, {
      prefix,
      idleMs,
      maxEndpoints,
      hookTimeoutMs,
      isDurable,
      passOn: passOn && ((message) => passOn(message.endpoint.slice(prefix.length), message)),
      refTo: (endpoint) => local.ref(endpoint),
      fenceFor: (endpoint) => options.fenceFor(endpoint.slice(prefix.length)),
      create: async (handle, fence) => {
        const endpoint = await options.create(handle.name.slice(prefix.length), fence as F, handle);
        return intercepted(endpoint, this.#settings.incoming);
      },
    });
  }
}

function familyStats({ prefix, past, queued, inboxes }: Family): EndpointStats {
  const totals = { running: 0, ...past };
  for (const inbox of inboxes) {
    totals.running += inbox.unfinished;
    for (const total of ["handled", "failed", "waitMs", "runMs"] as const) totals[total] += inbox[total];
  }
  return { name: `${prefix}*`, queued: queued.messages, queuedBytes: queued.bytes, ...totals };
}
