import { setMaxListeners } from "node:events";
import { parseEndpointUri, type RpcAddress } from "../common/address.js";
import { clockMs } from "../common/clock.js";
import { RpcError } from "../common/errors.js";
import { checkOption, checkOptions, rules } from "../common/options.js";
import type { AskOptions, Ref } from "../common/ref.js";
import { quote } from "../common/text.js";
import { finishesWithin, Waiters } from "../common/waiting.js";
import { advertisedAddress } from "./advertised-address.js";
import { endpointName } from "./calls/call-options.js";
import { Deadlines } from "./calls/deadlines.js";
import { type CallServices, EndpointRef } from "./calls/endpoint-ref.js";
import { Interceptors } from "./calls/interceptors.js";
import { Dispatcher, envStopped } from "./dispatch/dispatcher.js";
import { LocalRoute } from "./dispatch/local-route.js";
import { RpcEndpointVerifier, VERIFIER_NAME } from "./dispatch/verifier.js";
import type { Protocol } from "./endpoint.js";
import { Events } from "./events.js";
import { Downloads, type FileChannel, type FileServer, ServedFiles } from "./files/index.js";
import { KeepAlive } from "./keep-alive.js";
import { lookUp } from "./lookup.js";
import { type RpcEnvOptions, resolveSettings, type Settings } from "./options.js";
import { HELLO_ENDPOINT } from "./remote/hello.js";
import { Network } from "./remote/network.js";
import { type EnvStats, endpointStats, peerStats, STATS_ENDPOINT } from "./stats.js";
import { type IsolatedEndpointOptions, IsolatedEndpoints } from "./threads/isolated-endpoint.js";

/** What a shutdown had to leave undone. All is zero if it finished in time. */
export interface ShutdownReport {
  readonly timedOut: boolean;
  /** Handlers that were still running. Their signals have fired, and their askers were told. */
  readonly unfinishedHandlers: number;
  /** Messages that were still in an inbox or an outbox. Each is a failed ask or a dead letter. */
  readonly droppedMessages: number;
}

const RESERVED_NAMES = [VERIFIER_NAME, HELLO_ENDPOINT, STATS_ENDPOINT];

/** A process's place in the system: it hosts endpoints, and reaches those of other envs. */
export class RpcEnv<Address extends RpcAddress | undefined = RpcAddress | undefined> {
  readonly #services: CallServices;
  readonly #dispatcher: Dispatcher;
  readonly #local: LocalRoute;
  readonly #network: Network;
  readonly #files: ServedFiles;
  readonly #stopping = new AbortController();
  readonly #startedAt = clockMs();
  readonly #done = new Waiters();
  /** Resolves when a shutdown is complete. */
  readonly closed: Promise<void> = this.#done.wait();
  #downloads: Downloads | undefined;
  #isolated: IsolatedEndpoints | undefined;
  #shutdown: Promise<ShutdownReport> | undefined;

  private constructor(settings: Settings) {
    const events = new Events(this, settings);
    const outgoing = Interceptors.for("outgoing", settings.interceptors);
    this.#services = { settings, events, outgoing, deadlines: new Deadlines(), keepAlive: new KeepAlive() };
    this.#dispatcher = new Dispatcher(this, settings, events, () => this.#network.update());
    this.#local = new LocalRoute(this.#services, this.#dispatcher);
    this.#network = new Network(this.#services, this.#dispatcher, this.#local);
    this.#files = new ServedFiles(() => this.address);
    setMaxListeners(0, this.#stopping.signal);
  }

  /** With a `port` the env listens. Without one it is in client mode, and is called back through its refs. */
  static create(options: RpcEnvOptions & { readonly port: number }): Promise<RpcEnv<RpcAddress>>;
  static create(options?: RpcEnvOptions): Promise<RpcEnv>;
  static async create(options: RpcEnvOptions = {}): Promise<RpcEnv> {
    const env = new RpcEnv(await resolveSettings(options));
    try {
      await env.#start();
    } catch (error) {
      await env.shutdown();
      throw error;
    }
    return env;
  }

  /** The address that peers are told to dial. */
  get address(): Address {
    return this.#local.address as Address;
  }

  get fileServer(): FileServer {
    return this.#files;
  }

  setupEndpoint<P extends Protocol>(name: string, endpoint: P): Ref<P> {
    if (RESERVED_NAMES.includes(name))
      throw new RpcError("ENDPOINT_EXISTS", `The name ${quote(name)} is reserved`);
    const ref = new EndpointRef(this.#local, name, this.address);
    this.#dispatcher.register(ref, endpoint);
    return ref.typed();
  }

  /**
   * Runs an endpoint on worker threads. The module's default export is a function from `data` to the
   * endpoint. The ref works at once: messages wait in the inbox while the threads start.
   */
  setupIsolatedEndpoint<P = unknown>(
    name: string,
    moduleUrl: URL | string,
    options: IsolatedEndpointOptions = {},
  ): Ref<P> {
    this.#isolated ??= new IsolatedEndpoints(this.#services);
    return this.setupEndpoint(name, this.#isolated.define(name, moduleUrl, options)) as Ref as Ref<P>;
  }

  /** Connects, and checks that the endpoint exists. */
  async setupEndpointRef<P = unknown>(uri: string, options: AskOptions = {}): Promise<Ref<P>> {
    const ref = this.#refTo(uri);
    await lookUp(ref, options, this.#stopping.signal);
    return this.#network.peers.onMainRoute(ref).typed();
  }

  /** A ref without the lookup. It connects when it is first used. */
  endpointRef<P = unknown>(uri: string): Ref<P> {
    return this.#refTo(uri).typed();
  }

  /** Downloads a file that an env serves, over a connection of its own. */
  async openChannel(
    uri: string,
    options?: { readonly signal?: AbortSignal | undefined },
  ): Promise<FileChannel> {
    if (this.#network.stopReason) throw envStopped();
    const { transport, livenessTimeoutMs } = this.#services.settings;
    this.#downloads ??= new Downloads(transport, livenessTimeoutMs);
    return this.#downloads.open(uri, options);
  }

  stats(): EnvStats {
    const endpoints = this.#dispatcher.all().filter(({ name }) => !RESERVED_NAMES.includes(name));
    return {
      uptimeMs: clockMs() - this.#startedAt,
      deadLetters: this.#services.events.deadLetters,
      endpoints: endpoints.map(endpointStats),
      peers: peerStats(this.#network),
    };
  }

  /** Frees the endpoint's name at once, and resolves after its queued messages and its onStop. */
  async stop(ref: Pick<Ref, "name" | "peer">): Promise<void> {
    if (ref?.peer !== this.#local.peer) {
      throw new RpcError("INVALID_OPTION", "stop() takes a ref to one of this env's own endpoints");
    }
    await this.#dispatcher.stop(ref.name);
  }

  /** Turns peers away, finishes what is in hand, sends what is queued, and closes, all within a deadline. */
  async shutdown(options: { readonly timeoutMs?: number | undefined } = {}): Promise<ShutdownReport> {
    checkOptions("shutdown", options, { timeoutMs: rules.duration });
    // A signal's listener may call this from within the first call, before there is a promise to share.
    if (this.#stopping.signal.aborted) await this.closed;
    this.#shutdown ??= this.#close(options.timeoutMs ?? this.#services.settings.shutdownTimeoutMs);
    return this.#shutdown;
  }

  async [Symbol.asyncDispose](): Promise<void> {
    await this.shutdown();
  }

  async #start(): Promise<void> {
    const { settings, events } = this.#services;
    if (settings.classes) await this.#network.loadJava();
    if (settings.port !== undefined) {
      const bound = await this.#network.listen(settings.port, this.#files);
      this.#local.peer.address = advertisedAddress(settings, bound, events);
    }
    this.#dispatcher.register(this.#local.ref(VERIFIER_NAME), RpcEndpointVerifier(this.#dispatcher), false);
    if (settings.serveStats) {
      const receiveAndReply = { stats: (): EnvStats => this.stats() };
      this.#dispatcher.register(this.#local.ref(STATS_ENDPOINT), { receiveAndReply });
    }
  }

  #refTo(uri: string): EndpointRef {
    const endpoint = parseEndpointUri(uri);
    checkOption("endpoint name", endpoint.name, endpointName);
    return this.#network.peers.refTo(endpoint);
  }

  async #close(timeoutMs: number): Promise<ShutdownReport> {
    const { keepAlive, deadlines, events } = this.#services;
    const reason = envStopped();
    keepAlive.hold();
    this.#stopping.abort(reason);
    this.#network.stopListening();
    const timedOut = !(await finishesWithin(timeoutMs, this.#drain(reason, timeoutMs)));
    const { queued, running } = this.#dispatcher.close(reason);
    this.#isolated?.terminate(reason);
    this.#downloads?.close(reason);
    const unsent = await this.#network.close(reason);
    await events.lettersDelivered;
    deadlines.close();
    keepAlive.close();
    this.#done.wake();
    return { timedOut, unfinishedHandlers: running, droppedMessages: queued + unsent };
  }

  async #drain(reason: RpcError, timeoutMs: number): Promise<void> {
    // A handler that never ends must leave time for the other endpoints' onStop, and for what those send.
    await this.#dispatcher.drain(timeoutMs / 2);
    await this.#network.drain(reason);
  }
}
