import { setMaxListeners } from "node:events";
import { endpointName } from "../calls/call-options.js";
import type { EndpointRef } from "../calls/endpoint-ref.js";
import { parseEndpointUri, type RpcAddress } from "../common/address.js";
import { clockMs } from "../common/clock.js";
import { RpcError } from "../common/errors.js";
import { checkOption, checkOptions, rules } from "../common/options.js";
import type { AskOptions, Peer, Ref } from "../common/ref.js";
import { quote } from "../common/text.js";
import { Waiters } from "../common/waiting.js";
import { HELLO_ENDPOINT } from "../dialects/spark/bare-ask.js";
import { envStopped } from "../dispatch/dispatcher.js";
import type { Endpoint } from "../dispatch/endpoint.js";
import { intercepted } from "../dispatch/intercepted-endpoint.js";
import { UserEndpoint } from "../dispatch/user-endpoint.js";
import { RpcEndpointVerifier, VERIFIER_NAME } from "../dispatch/verifier.js";
import type { FileChannel } from "../files/downloads.js";
import type { FileServer } from "../files/served-files.js";
import type { GroupRef, MemberList, MemberSource } from "../groups/group-ref.js";
import { socketDialler } from "../pipes/dial.js";
import { type PipeEnd, pipeOver } from "../pipes/handed-in.js";
import { alreadyOpen, type Dial, type Listen, type OpeningPipe } from "../pipes/pipe.js";
import { TlsSetup, type TlsUpdate } from "../pipes/tls-setup.js";
import type { IsolatedEndpointOptions } from "../threads/isolated-endpoints.js";
import type { ThreadEnv } from "../threads/thread-env.js";
import type { Protocol } from "./endpoint.js";
import { type Extension, type ExtensionHooks, Extensions, type Reach } from "./extension.js";
import { advertisedAddress, listenerFor } from "./listening.js";
import { lookUp } from "./lookup.js";
import { type RpcEnvOptions, resolveSettings } from "./options.js";
import { assemble, type Parts } from "./parts.js";
import type { Settings } from "./settings.js";
import { type ShutdownReport, shutDown } from "./shutdown.js";
import { type EnvStats, endpointStats, peerStats, STATS_ENDPOINT } from "./stats.js";
import { started, type WatchOptions, type WatchResult, watch } from "./watch.js";

/** An endpoint's URI, or its name and the peer that hosts it. */
export type EndpointLocation = string | { readonly name: string; readonly peer: Peer };

/** @internal Does not compile if `context.env` on a thread lacks one of the env's methods. */
export type EnvOnThread = Pick<ThreadEnv, keyof RpcEnv>;

/** @internal What a test network gives an env in place of sockets. */
export interface Surroundings {
  readonly dial: Dial;
  readonly listen: Listen | undefined;
  readonly reach?: Reach;
}

const RESERVED_NAMES = [VERIFIER_NAME, HELLO_ENDPOINT, STATS_ENDPOINT];

/** A process's place in the system: it hosts endpoints, and reaches those of other envs. */
export class RpcEnv<Address extends RpcAddress | undefined = RpcAddress | undefined> {
  readonly #settings: Settings;
  readonly #tls: TlsSetup | undefined;
  readonly #parts: Parts;
  readonly #extensions: Extensions;
  readonly #stopping = new AbortController();
  readonly #startedAt = clockMs();
  readonly #done = new Waiters();
  /** Resolves when a shutdown is complete. */
  readonly closed: Promise<void> = this.#done.wait();
  #shutdown: Promise<ShutdownReport> | undefined;

  private constructor(settings: Settings, network: Surroundings | undefined) {
    const { transport } = settings;
    this.#settings = settings;
    this.#tls = transport.tls && new TlsSetup(transport.tls);
    this.#parts = assemble(this, settings, network?.dial ?? socketDialler(transport, this.#tls));
    this.#extensions = new Extensions(this.#parts, settings, network?.reach);
    setMaxListeners(0, this.#stopping.signal);
  }

  /**
   * Makes an env that listens on a TCP port.
   *
   * @throws LISTEN_FAILED, or INVALID_OPTION, as for a host beyond loopback with no authentication.
   * @example
   * await using env = await RpcEnv.create({ port: 7077 });
   */
  static create(options: RpcEnvOptions & { readonly port: number }): Promise<RpcEnv<RpcAddress>>;
  /**
   * Makes an env that listens on a Unix socket.
   *
   * @throws LISTEN_FAILED or INVALID_OPTION.
   */
  static create(options: RpcEnvOptions & { readonly path: string }): Promise<RpcEnv<RpcAddress>>;
  /**
   * Makes an env. Without a `port` or a `path` it only dials, and peers call it back through its refs.
   *
   * @throws INVALID_OPTION for an unknown option or a bad value.
   */
  static create(options?: RpcEnvOptions): Promise<RpcEnv>;
  static create(options: RpcEnvOptions = {}): Promise<RpcEnv> {
    return RpcEnv.createOn(options);
  }

  /** @internal Dials and listens through `network` in place of sockets, if one is given. */
  static async createOn(options: RpcEnvOptions, network?: Surroundings): Promise<RpcEnv> {
    const settings = await resolveSettings(options);
    const env = new RpcEnv(settings, network);
    try {
      await env.#start(network ? network.listen : listenerFor(settings, env.#tls));
    } catch (error) {
      await env.shutdown();
      throw error;
    }
    return env;
  }

  /** @internal Closes `env` at once, even in a shutdown. It starts no handler or hook, and logs nothing. */
  static async crash(env: RpcEnv): Promise<void> {
    env.#parts.dispatcher.loop.halt();
    env.#parts.events.mute();
    env.#shutdown = env.#stop(0);
    await env.#shutdown;
  }

  /** The address that peers are told to dial. */
  get address(): Address {
    return this.#parts.local.address as Address;
  }

  /** Offers files to peers, which download them with `openChannel`. */
  get fileServer(): FileServer {
    return this.#parts.files;
  }

  /**
   * Hosts an endpoint, and gives a ref to it. It handles one message at a time, unless it has a `concurrency`.
   *
   * @throws ENDPOINT_EXISTS if the name is taken, or ENV_STOPPED after a shutdown.
   * @example
   * const ref = env.setupEndpoint("health", defineEndpoint({ receiveAndReply: { ping: () => "pong" } }));
   */
  setupEndpoint<P extends Protocol>(name: string, endpoint: P): Ref<P> {
    return this.#register(name, () => new UserEndpoint(name, endpoint));
  }

  /**
   * Runs an endpoint on worker threads. The module's default export is a function from `data` to the
   * endpoint. The ref works at once: messages wait in the inbox while the threads start.
   *
   * @throws ENDPOINT_EXISTS if the name is taken. A module that cannot be loaded fails the asks instead.
   * @example
   * env.setupIsolatedEndpoint<Hasher>("hasher", new URL("./hasher.js", import.meta.url), { threads: 2 });
   */
  setupIsolatedEndpoint<P = unknown>(
    name: string,
    moduleUrl: URL | string,
    options: IsolatedEndpointOptions = {},
  ): Ref<P> {
    return this.#register(name, (ref) => this.#parts.isolated.define(ref, moduleUrl, options));
  }

  /**
   * Connects, and checks that the endpoint exists.
   *
   * @throws ENDPOINT_NOT_FOUND, INVALID_URI, or why the peer could not be reached, such as CONNECT_FAILED.
   * @example
   * const counter = await env.setupEndpointRef<Counter>("spark://counter@10.0.0.1:7077");
   */
  async setupEndpointRef<P = unknown>(uri: EndpointLocation, options: AskOptions = {}): Promise<Ref<P>> {
    const { direct, refs } = this.#parts;
    const ref = this.#refTo(uri);
    await lookUp(ref, options, { direct, limits: this.#settings.limits, stopping: this.#stopping.signal });
    return refs.onMainRoute(ref).typed();
  }

  /**
   * A ref without the lookup. It connects when it is first used.
   *
   * @throws INVALID_URI unless it is given `spark://name@host:port`, or a name and a peer.
   */
  endpointRef<P = unknown>(uri: EndpointLocation): Ref<P> {
    return this.#refTo(uri).typed();
  }

  /**
   * A ref to the replicas of endpoint `name`. It spreads calls over those that are ready, and retries what is
   * safe to retry. Make it once and keep it: it watches its members until it is closed.
   *
   * @throws INVALID_OPTION if `members` is a list that is empty or has a malformed address.
   * @example
   * const pricing = env.groupRef<Pricing>("pricing", ["10.0.0.1:7077", "10.0.0.2:7077"]);
   * const same = env.groupRef<Pricing>("pricing", dnsMembers("pricing.shop.svc", 7077));
   */
  groupRef<P = unknown>(name: string, members: MemberList | MemberSource): GroupRef<P> {
    return this.#parts.groups.create(name, members) as GroupRef<P>;
  }

  /**
   * Resolves when the endpoint, here or at a peer, has finished its `onStart`.
   *
   * @throws What `onStart` threw, or ENDPOINT_NOT_FOUND if there is no such endpoint or it has begun to stop.
   */
  started(ref: Pick<Ref, "name" | "peer">, options: WatchOptions = {}): Promise<void> {
    const { watches, keepAlive } = this.#parts;
    const env = { watches, keepAlive, stopping: this.#stopping.signal };
    return started(ref as EndpointRef, options, this.#settings.limits.lookupTimeoutMs, env);
  }

  /**
   * Resolves when the endpoint that has this ref's name now has stopped, or cannot be reached.
   *
   * @throws ENV_STOPPED if the endpoint is a peer's, and this env shuts down first.
   * @example
   * const { reason } = await env.watch(worker, { signal }); // "stopped", "not-found" or "unreachable"
   */
  watch(ref: Pick<Ref, "name" | "peer">, options: WatchOptions = {}): Promise<WatchResult> {
    const { watches, keepAlive } = this.#parts;
    return watch(ref as EndpointRef, options, { watches, keepAlive, stopping: this.#stopping.signal });
  }

  /**
   * Connects to the env that calls `accept` on the other end of a pipe. The peer has no address, and is gone
   * when the pipe closes.
   *
   * @example
   * const peer = await env.connect(fork("./child.js")); // the child calls env.accept(process)
   * const api = env.endpointRef<Api>({ name: "api", peer });
   */
  async connect(pipe: PipeEnd): Promise<Peer> {
    const { peers, network, keepAlive } = this.#parts;
    const opening = this.#opening(pipe);
    const peer = peers.withoutAddress();
    keepAlive.hold();
    await network.connect(opening, peer.state.outbox).finally(() => keepAlive.release());
    return peer;
  }

  /**
   * Serves the env that calls `connect` on the other end of a pipe, and resolves when that has introduced
   * itself. It need not be awaited: a peer that is turned away is also logged.
   *
   * @throws INVALID_OPTION if `pipe` is none of the kinds that it takes.
   */
  accept(pipe: PipeEnd): Promise<Peer> {
    const { java, network } = this.#parts;
    const opening = this.#opening(pipe);
    // The other side's first frame may be in the Spark dialect.
    const peer = network.accept({ ...opening, pipe: java.load().then(() => opening.pipe) });
    peer.catch(() => {});
    return peer;
  }

  /** Downloads a file that an env serves, over a connection of its own. */
  async openChannel(
    uri: string,
    options?: { readonly signal?: AbortSignal | undefined },
  ): Promise<FileChannel> {
    if (this.#parts.outboxes.stopReason) throw envStopped();
    return this.#parts.downloads.open(uri, options);
  }

  /**
   * Renews the certificate or the authorities for new connections, both dialled and accepted. Open ones go on.
   * What is not given stays as it is.
   *
   * @throws INVALID_OPTION if the env has no `tls`, or the new keys are not valid. Nothing has changed then.
   * @example
   * env.updateTls({ key: readFileSync("key.pem"), cert: readFileSync("cert.pem") });
   */
  updateTls(changes: TlsUpdate): void {
    if (!this.#tls) throw new RpcError("INVALID_OPTION", "updateTls needs an env that was created with tls");
    this.#tls.update(changes);
  }

  /** For a library that builds on this env, as "flintwire/cluster" does. A program has no need of it. */
  extend(hooks: ExtensionHooks = {}): Extension {
    if (this.#shutdown || this.#stopping.signal.aborted) throw envStopped();
    return this.#extensions.add(hooks);
  }

  /** The figures of this env's endpoints, peers, groups and clusters, as they are now. */
  stats(): EnvStats {
    const endpoints = this.#parts.dispatcher.all().filter(({ name }) => !RESERVED_NAMES.includes(name));
    return {
      uptimeMs: clockMs() - this.#startedAt,
      deadLetters: this.#parts.events.deadLetters,
      endpoints: [...endpoints.map(endpointStats), ...this.#extensions.stats()],
      peers: peerStats(this.#parts.peers, this.#parts.outboxes),
      groups: this.#parts.groups.stats(),
      clusters: this.#extensions.hooks.flatMap((hooks) => hooks.stats?.() ?? []),
    };
  }

  /** Frees the endpoint's name at once, and resolves after its queued messages and its onStop. */
  async stop(ref: Pick<Ref, "name" | "peer">): Promise<void> {
    if (ref?.peer !== this.#parts.local.peer) {
      throw new RpcError("INVALID_OPTION", "stop() takes a ref to one of this env's own endpoints");
    }
    await this.#parts.dispatcher.stop(ref.name);
  }

  /**
   * Turns peers away, finishes what is in hand, sends what is queued, and closes, all within a deadline.
   *
   * @returns What the deadline cut short.
   * @example
   * process.once("SIGTERM", () => env.shutdown({ timeoutMs: 10_000 }));
   */
  async shutdown(options: { readonly timeoutMs?: number | undefined } = {}): Promise<ShutdownReport> {
    checkOptions("shutdown", options, { timeoutMs: rules.duration });
    // A signal's listener may call this from within the first call, before there is a promise to share.
    if (this.#stopping.signal.aborted) await this.closed;
    this.#shutdown ??= this.#close(options.timeoutMs ?? this.#settings.limits.shutdownTimeoutMs);
    return this.#shutdown;
  }

  /** Shuts down at the end of an `await using` block. */
  async [Symbol.asyncDispose](): Promise<void> {
    await this.shutdown();
  }

  async #start(listen: Listen | undefined): Promise<void> {
    const settings = this.#settings;
    const { java, network, local, events, dispatcher } = this.#parts;
    // Loading the codec also checks the declared classes.
    if (listen || settings.classes) await java.load(listen ? "LISTEN_FAILED" : "LIMIT_EXCEEDED");
    if (listen) local.peer.address = advertisedAddress(settings, await network.listen(listen), events);
    dispatcher.register(local.ref(VERIFIER_NAME), new RpcEndpointVerifier(dispatcher.lifecycleOf));
    if (!settings.serveStats) return;
    const stats = new UserEndpoint(STATS_ENDPOINT, {
      receiveAndReply: { stats: (): EnvStats => this.stats() },
    });
    dispatcher.register(local.ref(STATS_ENDPOINT), intercepted(stats, settings.incoming));
  }

  #register<P>(name: string, define: (ref: EndpointRef) => Endpoint): Ref<P> {
    checkOption("endpoint name", name, endpointName);
    if (RESERVED_NAMES.includes(name))
      throw new RpcError("ENDPOINT_EXISTS", `The name ${quote(name)} is reserved`);
    const ref = this.#parts.local.ref(name);
    this.#parts.dispatcher.register(ref, intercepted(define(ref), this.#settings.incoming));
    return ref.typed();
  }

  #refTo(where: EndpointLocation): EndpointRef {
    const { refs, local, peers } = this.#parts;
    const endpoint =
      typeof where === "object" && where && "peer" in where ? where : parseEndpointUri(where as string);
    checkOption("endpoint name", endpoint.name, endpointName);
    if (!("peer" in endpoint)) return refs.at(endpoint.name, endpoint.address);
    if (endpoint.peer === local.peer) return local.ref(endpoint.name);
    if (peers.has(endpoint.peer)) return refs.of(endpoint.peer, endpoint.name);
    throw new RpcError("INVALID_OPTION", "Invalid peer: expected one of this env's, such as connect() gives");
  }

  #opening(pipe: PipeEnd): OpeningPipe {
    if (this.#stopping.signal.aborted) throw envStopped();
    return alreadyOpen(this.#parts.network.inScope(() => pipeOver(pipe)));
  }

  async #close(timeoutMs: number): Promise<ShutdownReport> {
    // The report counts only the keys that this shutdown loses.
    this.#parts.dispatcher.abandonedKeys = 0;
    // What was sent to this env's own members and keys must reach them before they stop.
    const flushed = this.#parts.loopback.flushed();
    if (flushed) await flushed;
    this.#parts.shuttingDown.abort(envStopped());
    const leftMs = this.#extensions.isEmpty ? timeoutMs : await this.#extensions.shutDown(timeoutMs);
    return this.#stop(leftMs);
  }

  async #stop(timeoutMs: number): Promise<ShutdownReport> {
    const reason = envStopped();
    this.#stopping.abort(reason);
    for (const hooks of this.#extensions.hooks) hooks.onStopListening?.();
    const report = await shutDown(this.#parts, reason, timeoutMs);
    for (const hooks of this.#extensions.hooks) hooks.onClosed?.();
    this.#done.wake();
    return report;
  }
}
