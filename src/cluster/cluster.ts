import { RpcError } from "../common/errors.js";
import { checkOption, checkOptions, hasMethod, type Rule, rules } from "../common/options.js";
import { quote } from "../common/text.js";
import { finishesWithin } from "../common/waiting.js";
import { UserEndpoint } from "../dispatch/user-endpoint.js";
import { DurableHost } from "../durable/host.js";
import type { Durable } from "../durable/storage.js";
import type { HostedFamilyOptions } from "../env/extension.js";
import { type ClusterStats, type Extension, type GroupRef, isRef, type Ref, RpcEnv } from "../index.js";
import { announced } from "./announced.js";
import { type ClusterMember, folders, MAX_SHARDS, nameRule, prefixOf } from "./format.js";
import type { Grant, Ownership } from "./grant.js";
import { type KeyedRef, KeyRouter } from "./keyed-ref.js";
import { hasLeft, Membership } from "./membership.js";
import type { Place } from "./session.js";
import { ShardHost } from "./shard-host.js";
import type { ClusterStore } from "./store.js";
import { bindingOf } from "./takeover.js";
import { View } from "./view.js";

// A cluster is some records in a store. Each process has a View, which is its copy of them, and a Membership, which
// keeps its own records there under a Lease. A ShardHost owns keys, and a KeyRouter finds their owners.

export interface ClusterOptions {
  /** The cluster's name. The processes with the same name and store make one cluster. */
  readonly name: string;
  /** Where members and owners are recorded. A `memoryStore()` joins only the envs that are given that very object. */
  readonly store: ClusterStore;
  /** How long the keys of a process that has died go unanswered. Default: 5,000 on SQL, else 15,000. */
  readonly leaseMs?: number | undefined;
  /** Into how many parts the keys are divided, for the life of the cluster. Up to 16,384. Default: 256. */
  readonly shards?: number | undefined;
}

export interface KeyedEndpointOptions {
  /** An endpoint stops after this long without a message. Default: 120,000. */
  readonly idleMs?: number | undefined;
  /** The most endpoints in this process. Past it, an idle endpoint stops to make room. Default: 100,000. */
  readonly maxEndpoints?: number | undefined;
  /** How long `create`, `onStart` and each step of a stop may take before the endpoint is abandoned. Default: 30,000. */
  readonly hookTimeoutMs?: number | undefined;
}

export interface DurableEndpointOptions extends KeyedEndpointOptions {
  /** Lets a key's handlers run ahead of their commits. Replies still wait, but a handler's `fetch` does not. */
  readonly pipelined?: boolean | undefined;
}

type Endpoint = Parameters<RpcEnv["setupEndpoint"]>[1];

/** One env's place in a cluster. */
export interface Cluster extends AsyncDisposable {
  readonly name: string;
  /** This process as a member. It is undefined while the process has no lease, and has a new id once it rejoins. */
  readonly self: ClusterMember | undefined;
  /** The members as the store last listed them. */
  readonly members: readonly ClusterMember[];
  /** Adds one of this env's endpoints to the group of its name, once it has started and until it stops. */
  announce(ref: Pick<Ref, "name" | "peer">): Promise<void>;
  /** A group of the endpoints that are announced under `name`. Make it once, and keep it. */
  groupRef<P = unknown>(name: string): GroupRef<P>;
  /**
   * Hosts a share of the keys of `name`. `create` makes the endpoint of a key at its first message.
   *
   * @throws INVALID_OPTION if the env has no address.
   * @example
   * await cluster.setupKeyedEndpoint("cart", (key, { epoch }) => cart(key, epoch), { idleMs: 60_000 });
   */
  setupKeyedEndpoint<P extends Endpoint>(
    name: string,
    create: (key: string, ownership: Ownership) => P | Promise<P>,
    options?: KeyedEndpointOptions,
  ): Promise<KeyedRef<P>>;
  /**
   * Hosts a share of the keys of `name`, each with state and alarms in the cluster's store.
   *
   * @throws INVALID_OPTION if the env has no address, or the store is etcd.
   * @example
   * await cluster.setupDurableEndpoint("cart", (key, { storage }) => cart(storage.map<number>("items")));
   */
  setupDurableEndpoint<P extends Endpoint>(
    name: string,
    create: (key: string, durable: Durable) => P | Promise<P>,
    options?: DurableEndpointOptions,
  ): Promise<KeyedRef<P>>;
  /** @example await cluster.keyedRef<Cart>("cart").forKey("user-42").ask({ type: "add", sku }); */
  keyedRef<P = unknown>(name: string): KeyedRef<P>;
  /**
   * Hands this process's keys over, gives up its lease, and closes the cluster's refs. The env's shutdown does
   * this too, and keeps the refs working to its end. Keys that take longer than `timeoutMs` (default: 10,000) are
   * lost as in a crash.
   */
  leave(options?: { readonly timeoutMs?: number | undefined }): Promise<void>;
}

const envRule = rules.rule("an RpcEnv", (value) => value instanceof RpcEnv);
const STORE_METHODS = ["grantLease", "renewLease", "revokeLease", "create", "delete", "watch"];
const CLUSTER_OPTIONS = {
  name: nameRule,
  store: rules.rule("a store, such as etcdStore() gives", (store) =>
    STORE_METHODS.every((method) => hasMethod(store, method)),
  ),
  leaseMs: rules.integer(100, 3_600_000),
  shards: rules.integer(1, MAX_SHARDS),
};
const KEYED_OPTIONS = { idleMs: rules.duration, maxEndpoints: rules.limit, hookTimeoutMs: rules.duration };
const DURABLE_OPTIONS = { ...KEYED_OPTIONS, pipelined: rules.boolean };
/** The part of a shutdown's time that goes to handing keys over. The rest is for revoking the lease. */
const HANDOFF_PART = 0.9;
/** How long `leave` waits for sends that are on their way to an owner, before it closes the refs. */
const LAST_SENDS_MS = 2000;

/**
 * Makes `env` a member of a cluster, which the first member creates. From then on it rides out the store's failures.
 *
 * @throws CONNECT_FAILED, TLS_FAILED or AUTH_FAILED if the store cannot be used, INVALID_OPTION if the cluster has
 * another number of shards, and UNDECODABLE if its config is damaged or from a newer release.
 */
export async function joinCluster(env: RpcEnv, options: ClusterOptions): Promise<Cluster> {
  checkOption("env", env, envRule);
  checkOptions("joinCluster", options, CLUSTER_OPTIONS);
  checkOption("option name", options.name, nameRule);
  if (options.store === undefined) {
    const advice = "Give one that all the processes share, or `store: memoryStore()` for a single process";
    throw new RpcError("INVALID_OPTION", `joinCluster needs option store. ${advice}`);
  }
  const cluster = new JoinedCluster(env, options);
  await cluster.join();
  return cluster;
}

class JoinedCluster implements Cluster {
  readonly name: string;
  readonly #env: RpcEnv;
  readonly #extension: Extension;
  readonly #shards: number;
  readonly #place: Place;
  readonly #membership: Membership;
  readonly #hosts = new Map<string, ShardHost>();
  readonly #routers = new Map<string, KeyRouter>();
  readonly #groups = new Set<GroupRef>();
  /** For each announced name, the controller that ends the watch of its endpoint. */
  readonly #announced = new Map<string, AbortController>();
  readonly #closed = new AbortController();
  #leaving: Promise<void> | undefined;

  constructor(env: RpcEnv, options: ClusterOptions) {
    const { name, leaseMs = options.store.leaseMs ?? 15_000, shards = 256 } = options;
    const prefix = prefixOf(name);
    const warn = (text: string): void => this.#extension.warn(`Cluster ${quote(name)}: ${text}`);
    this.name = name;
    this.#env = env;
    this.#shards = shards;
    this.#extension = env.extend({
      onShutdown: (timeoutMs) => this.#resign(timeoutMs * HANDOFF_PART),
      // Leave before the port is freed: the next process to bind it takes that as proof that this process owns no key.
      onStopListening: () => void this.#membership.leave(),
      onClosed: () => this.#close(),
      stats: () => this.#stats(),
    });
    const store = this.#extension.reach(options.store);
    const binding = bindingOf(env, this.#extension.parts.network.socketId);
    const error = (text: string): void =>
      this.#extension.parts.events.error(`Cluster ${quote(name)}: ${text}`);
    this.#place = { store, prefix, warn, view: new View(store, prefix, warn, error) };
    this.#membership = new Membership(this.#place, { address: env.address, binding, leaseMs, shards });
  }

  get self(): ClusterMember | undefined {
    return this.#membership.session?.member;
  }

  get members(): ClusterMember[] {
    return this.#place.view.membersIn(folders.members);
  }

  async join(): Promise<void> {
    try {
      await this.#membership.checkConfig();
      await this.#place.view.open(this.#closed.signal);
      await this.#membership.join();
    } catch (error) {
      await this.leave();
      throw error;
    }
  }

  async announce(ref: Pick<Ref, "name" | "peer">): Promise<void> {
    this.#checkCanHost("announce");
    if (!isRef(ref) || ref.peer.address !== this.#env.address) {
      throw new RpcError("INVALID_OPTION", "announce() takes a ref to one of this env's own endpoints");
    }
    await this.#env.started(ref);
    this.#checkCanHost("announce");
    const folder = folders.group(ref.name);
    const watch = new AbortController();
    this.#announced.get(ref.name)?.abort();
    this.#announced.set(ref.name, watch);
    this.#env.watch(ref, { signal: watch.signal }).then(
      () => this.#announced.get(ref.name) === watch && this.#withdraw(ref.name),
      () => {},
    );
    await this.#membership.list(folder, watch.signal);
  }

  groupRef<P>(name: string): GroupRef<P> {
    if (this.#closed.signal.aborted) throw hasLeft();
    const source = announced(this.#place.view, name, () => this.#groups.delete(group));
    const group: GroupRef = this.#env.groupRef(name, source);
    this.#groups.add(group);
    return group as GroupRef<P>;
  }

  async setupKeyedEndpoint<P extends Endpoint>(
    name: string,
    create: (key: string, ownership: Ownership) => P | Promise<P>,
    options: KeyedEndpointOptions = {},
  ): Promise<KeyedRef<P>> {
    this.#checkSetup("setupKeyedEndpoint", name, create, options, KEYED_OPTIONS);
    return this.#host(name, options, async (key, grant, handle) => {
      return new UserEndpoint(handle.name, await create(key, grant.ownership));
    });
  }

  async setupDurableEndpoint<P extends Endpoint>(
    name: string,
    create: (key: string, durable: Durable) => P | Promise<P>,
    options: DurableEndpointOptions = {},
  ): Promise<KeyedRef<P>> {
    this.#checkSetup("setupDurableEndpoint", name, create, options, DURABLE_OPTIONS);
    const durable = new DurableHost({
      store: this.#place.store.state,
      scope: { cluster: this.name, endpoint: name },
      family: this.#familyOf(name),
      parts: this.#extension.parts,
      create,
      pipelined: options.pipelined === true,
      closed: this.#closed.signal,
      shardCount: this.#shards,
      warn: this.#place.warn,
    });
    return this.#host(name, options, (key, grant, handle) => durable.open(key, grant, handle), durable);
  }

  #checkSetup(
    method: string,
    name: string,
    create: unknown,
    options: unknown,
    known: Record<string, Rule>,
  ): void {
    this.keyedRef(name);
    checkOption(`factory of keyed endpoint ${quote(name)}`, create, rules.function);
    checkOptions(method, options, known);
    this.#checkCanHost(method);
  }

  async #host<P>(
    name: string,
    { idleMs = 120_000, maxEndpoints = 100_000, hookTimeoutMs }: KeyedEndpointOptions,
    create: HostedFamilyOptions<Grant>["create"],
    durable?: DurableHost,
  ): Promise<KeyedRef<P>> {
    const ref = this.keyedRef<P>(name);
    const { passOn } = this.#routers.get(name) as KeyRouter;
    const family = { create, idleMs, maxEndpoints, hookTimeoutMs, passOn, isDurable: durable !== undefined };
    const host = new ShardHost({
      name,
      shards: this.#shards,
      place: this.#place,
      membership: this.#membership,
      parts: this.#extension.parts,
      setupFamily: (fenceFor) => this.#extension.hostFamily(this.#familyOf(name), { ...family, fenceFor }),
      durable,
    });
    this.#hosts.set(name, host);
    try {
      await this.#membership.list(folders.hosts(name));
    } catch (error) {
      await host.leave(Infinity);
      host.close();
      this.#hosts.delete(name);
      throw error;
    }
    return ref;
  }

  keyedRef<P>(name: string): KeyedRef<P> {
    if (this.#closed.signal.aborted) throw hasLeft();
    let router = this.#routers.get(name);
    if (!router) {
      checkOption("name of a keyed endpoint", name, nameRule);
      const { parts } = this.#extension;
      const { view } = this.#place;
      router = new KeyRouter({ name, family: this.#familyOf(name), shards: this.#shards, parts, view });
      this.#routers.set(name, router);
    }
    return router as KeyedRef as KeyedRef<P>;
  }

  async leave(options: { readonly timeoutMs?: number | undefined } = {}): Promise<void> {
    checkOptions("leave", options, { timeoutMs: rules.duration });
    const { keepAlive, loopback, routing } = this.#extension.parts;
    // Hold the process open while leaving, since the timers of a handoff do not.
    keepAlive.hold();
    const flushed = loopback.flushed();
    if (flushed) await flushed;
    await this.#resign(options.timeoutMs ?? 10_000).finally(() => keepAlive.release());
    await finishesWithin(LAST_SENDS_MS, routing.flushed(LAST_SENDS_MS));
    this.#close();
  }

  async [Symbol.asyncDispose](): Promise<void> {
    await this.leave();
  }

  #stats(): ClusterStats {
    const { sinceRenewalMs, lostLeases } = this.#membership;
    const keyed = [...this.#routers.values()].map(({ name, waiting }) => {
      return { name, keys: 0, shards: 0, waiting, ...this.#hosts.get(name)?.stats() };
    });
    return { name: this.name, members: this.members.length, sinceRenewalMs, lostLeases, keyed };
  }

  #familyOf(name: string): string {
    return `${this.name}/${name}`;
  }

  #checkCanHost(method: string): void {
    if (this.#leaving) throw hasLeft();
    if (this.#env.address) return;
    const text = `${method}() needs an env that others can dial, and this one has no address`;
    throw new RpcError("INVALID_OPTION", `${text}. Give RpcEnv.create a port`);
  }

  #withdraw(name: string): void {
    this.#announced.get(name)?.abort();
    this.#announced.delete(name);
    this.#membership.unlist(folders.group(name));
  }

  /** Hands the keys over, and ends the membership. The refs keep working, since the env's last handlers need them. */
  #resign(timeoutMs: number): Promise<void> {
    this.#leaving ??= Promise.resolve().then(async () => {
      for (const name of this.#announced.keys()) this.#withdraw(name);
      for (const name of this.#hosts.keys()) this.#routers.get(name)?.hostLeaves();
      const handoffs = Promise.all([...this.#hosts.values()].map((host) => host.leave(timeoutMs)));
      const late = `Not every key was handed over within ${Math.round(timeoutMs)} ms. The rest are cut off`;
      if (!(await finishesWithin(timeoutMs, handoffs))) this.#place.warn(late);
      await this.#membership.leave();
    });
    return this.#leaving;
  }

  #close(): void {
    if (this.#closed.signal.aborted) return;
    this.#closed.abort(hasLeft());
    this.#leaving ??= Promise.resolve();
    this.#extension.close();
    for (const host of this.#hosts.values()) host.close();
    for (const router of this.#routers.values()) router.close(hasLeft());
    for (const group of this.#groups) void group.close();
  }
}
