import { connect, type LookupFunction } from "node:net";
import { onAbort } from "../common/abort-watch.js";
import { formatAddress, type RpcAddress, toAddress } from "../common/address.js";
import { RpcError } from "../common/errors.js";
import { checkOption, checkOptions, rules } from "../common/options.js";
import type { Authenticator } from "./authenticator.js";
import { aborted } from "./call.js";
import { TransportClient } from "./client.js";
import { TransportContext } from "./context.js";
import type { FrameHandler } from "./frame-handler.js";
import { authenticateAsClient } from "./handshake.js";
import { identityOf, SOCKET_OPTIONS } from "./link.js";
import { hostRule, type TransportOptions, transportOptionRules } from "./options.js";
import { PendingConnection } from "./pending-connection.js";
import type { RpcHandler } from "./rpc-handler.js";
import { createTlsDialler, type TlsDialler } from "./tls.js";

export interface TransportClientFactoryOptions extends TransportOptions {
  /** Serves what servers send back down these connections. Default: it is refused. */
  readonly handler?: RpcHandler | undefined;
}

export interface DialOptions {
  readonly signal?: AbortSignal | undefined;
}

type AnyFactoryOptions = TransportOptions & { readonly handler?: RpcHandler | FrameHandler | undefined };

/** A connection, or the attempt at one, and the callers that wait for it. */
interface Dial {
  readonly address: RpcAddress;
  readonly connected: Promise<TransportClient>;
  /** Until the attempt is over. */
  pending: PendingConnection | undefined;
  client: TransportClient | undefined;
  waiters: number;
}

/** How long one of a name's addresses gets before the next is tried. Node's 250 ms fails slow links. */
const ADDRESS_ATTEMPT_MS = 2000;

/** Dials servers, and keeps one shared connection to each. */
export class TransportClientFactory {
  readonly #context: TransportContext;
  readonly #auth: Authenticator | undefined;
  readonly #lookup: LookupFunction | undefined;
  readonly #startTls: TlsDialler | undefined;
  readonly #pool = new Map<string, Dial>();
  readonly #dialling = new Set<PendingConnection>();
  #isClosed = false;

  constructor(options?: TransportClientFactoryOptions);
  /** @internal */
  constructor(options: AnyFactoryOptions);
  constructor(options: AnyFactoryOptions = {}) {
    checkOptions("TransportClientFactory", options, { handler: rules.object, ...transportOptionRules });
    this.#context = new TransportContext(options, options.handler ?? {});
    this.#auth = options.auth;
    this.#lookup = options.lookup;
    this.#startTls = options.tls && createTlsDialler(options.tls);
  }

  /** The shared connection to `address`, dialled if there is none. Callers share one dial. */
  async createClient(address: RpcAddress, options: DialOptions = {}): Promise<TransportClient> {
    const target = this.#check(address, options);
    const key = formatAddress(target);
    const pooled = this.#pool.get(key);
    if (pooled?.client?.isOpen) return pooled.client;
    if (pooled?.pending && !pooled.pending.cancelReason) return this.#await(pooled, options.signal);
    const dial = this.#dial(target, () => {
      if (this.#pool.get(key) === dial) this.#pool.delete(key);
    });
    this.#pool.set(key, dial);
    return this.#await(dial, options.signal);
  }

  /** A new connection that nobody else is given. It still closes with the factory. */
  async createUnmanagedClient(address: RpcAddress, options: DialOptions = {}): Promise<TransportClient> {
    return this.#await(this.#dial(this.#check(address, options)), options.signal);
  }

  /** Cancels the dials and closes the connections, at once. */
  close(): Promise<void> {
    this.#isClosed = true;
    for (const pending of this.#dialling)
      pending.cancel(pending.failure("ABORTED", "the factory was closed"));
    return this.#context.closeAll(new RpcError("CONNECTION_CLOSED", "The client factory was closed"));
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  #check(address: RpcAddress, options: DialOptions): RpcAddress {
    checkOption("address", address, rules.object);
    checkOption("address.host", address.host, hostRule);
    checkOption("address.port", address.port, rules.integer(1, 65_535));
    checkOptions("a dial", options, { signal: rules.signal });
    const target = toAddress(address.host, address.port) as RpcAddress;
    if (options.signal?.aborted) throw abortedDial(target, options.signal);
    if (!this.#isClosed) return target;
    throw new RpcError("ABORTED", `Could not connect to ${formatAddress(target)}: the factory was closed`);
  }

  /** A caller that aborts leaves the dial to the others, and the last one to leave cancels it. */
  #await(dial: Dial, signal: AbortSignal | undefined): Promise<TransportClient> {
    dial.waiters++;
    if (!signal) return dial.connected;
    return new Promise((resolve, reject) => {
      const stopListening = onAbort(signal, () => {
        // An attempt that is over is about to settle this, and its connection must not be orphaned.
        if (!dial.pending) return;
        const reason = abortedDial(dial.address, signal);
        reject(reason);
        if (--dial.waiters === 0) dial.pending.cancel(reason);
      });
      dial.connected.then(resolve, reject).finally(stopListening);
    });
  }

  #dial(address: RpcAddress, onGone?: () => void): Dial {
    const socket = connect({
      ...address,
      ...SOCKET_OPTIONS,
      lookup: this.#lookup,
      autoSelectFamily: true,
      autoSelectFamilyAttemptTimeout: ADDRESS_ATTEMPT_MS,
    });
    if (onGone) socket.once("close", onGone);
    const pending = new PendingConnection(socket, address, true, this.#context.limits.connectTimeoutMs);
    this.#dialling.add(pending);
    const connected = this.#establish(pending, (client) => {
      this.#dialling.delete(pending);
      dial.pending = undefined;
      dial.client = client;
    });
    const dial: Dial = { address, connected, pending, client: undefined, waiters: 0 };
    return dial;
  }

  async #establish(
    pending: PendingConnection,
    over: (client?: TransportClient) => void,
  ): Promise<TransportClient> {
    const { remoteAddress } = pending;
    let client: TransportClient | undefined;
    try {
      await pending.event("connect");
      if (this.#startTls) {
        pending.stage = "TLS handshake";
        pending.upgrade(this.#startTls(pending.socket, remoteAddress.host));
        await pending.event("secureConnect");
      }
      if (this.#auth) pending.stage = "authentication";
      const result = this.#auth && (await authenticateAsClient(pending, this.#auth));
      const socket = pending.finish();
      const identity = identityOf(socket, result?.identity);
      const link = { socket, remoteAddress, wasDialled: true, identity, cipher: result?.cipher };
      client = TransportClient.start(link, this.#context);
      return client;
    } catch (error) {
      pending.abandon();
      throw pending.explain(error);
    } finally {
      over(client);
    }
  }
}

function abortedDial(address: RpcAddress, signal: AbortSignal): RpcError {
  return aborted(`Connecting to ${formatAddress(address)}`, signal, "not-handled");
}
