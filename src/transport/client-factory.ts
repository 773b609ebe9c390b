import { onAbort } from "../common/abort-watch.js";
import { checkedUnixAddress, formatAddress, type RpcAddress, toAddress } from "../common/address.js";
import { RpcError } from "../common/errors.js";
import { checkOption, checkOptions, rules } from "../common/options.js";
import { socketDialler } from "../pipes/dial.js";
import type { Dial } from "../pipes/pipe.js";
import { aborted } from "./call.js";
import type { TransportClient } from "./client.js";
import { type OpenChannel, TransportContext } from "./context.js";
import type { IdleRule } from "./idle-rule.js";
import { hostRule, type TransportOptions, transportOptionRules } from "./options.js";
import type { PendingConnection } from "./pending-connection.js";
import { channelsFor, type RpcHandler } from "./rpc-handler.js";

export interface TransportClientFactoryOptions extends TransportOptions {
  /** Serves what servers send back down these connections. Default: it is refused. */
  readonly handler?: RpcHandler | undefined;
}

export interface DialOptions {
  readonly signal?: AbortSignal | undefined;
}

/** A connection, or the attempt at one, and the callers that wait for it. */
interface Connecting {
  readonly address: RpcAddress;
  readonly connected: Promise<TransportClient>;
  /** The dial in progress. It is undefined once the dial has succeeded or failed. */
  pending: PendingConnection | undefined;
  client: TransportClient | undefined;
  waiters: number;
}

/** Dials servers, and keeps one shared connection to each. */
export class TransportClientFactory {
  readonly #context: TransportContext;
  readonly #dialPipe: Dial;
  readonly #openChannel: OpenChannel;
  readonly #pool = new Map<string, Connecting>();
  #isClosed = false;

  constructor(options?: TransportClientFactoryOptions);
  /** @internal */
  constructor(options: TransportClientFactoryOptions, dial: Dial, idle: IdleRule | undefined);
  constructor(options: TransportClientFactoryOptions = {}, dial?: Dial, idle?: IdleRule) {
    checkOptions("TransportClientFactory", options, { handler: rules.object, ...transportOptionRules });
    this.#context = new TransportContext(options, idle);
    this.#openChannel = channelsFor(options.handler ?? {}, this.#context.limits);
    this.#dialPipe = dial ?? socketDialler(options);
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
    this.#context.cancelPending("ABORTED", "the factory was closed");
    return this.#context.closeAll(new RpcError("CONNECTION_CLOSED", "The client factory was closed"));
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  #check(address: RpcAddress, options: DialOptions): RpcAddress {
    checkOption("address", address, rules.object);
    checkOption("address.host", address.host, hostRule);
    const socket = address.path === undefined ? undefined : checkedUnixAddress("address.path", address.path);
    if (!socket) checkOption("address.port", address.port, rules.integer(1, 65_535));
    checkOptions("a dial", options, { signal: rules.signal });
    const target = socket ?? (toAddress(address.host, address.port) as RpcAddress);
    if (options.signal?.aborted) throw abortedDial(target, options.signal);
    if (!this.#isClosed) return target;
    throw new RpcError("ABORTED", `Could not connect to ${formatAddress(target)}: the factory was closed`);
  }

  /** Waits for a shared dial. The dial is cancelled only when the last of its callers aborts. */
  #await(dial: Connecting, signal: AbortSignal | undefined): Promise<TransportClient> {
    dial.waiters++;
    if (!signal) return dial.connected;
    return new Promise((resolve, reject) => {
      const stopListening = onAbort(signal, () => {
        // A finished dial is about to settle this promise. Rejecting now would leave its connection with no user.
        if (!dial.pending) return;
        const reason = abortedDial(dial.address, signal);
        reject(reason);
        if (--dial.waiters === 0) dial.pending.cancel(reason);
      });
      dial.connected.then(resolve, reject).finally(stopListening);
    });
  }

  #dial(address: RpcAddress, onGone?: () => void): Connecting {
    const attempt = this.#context.open(this.#dialPipe(address), true, (client) => {
      dial.pending = undefined;
      dial.client = client;
      if (onGone) void client.pipe.closed().then(onGone);
      return this.#openChannel(client);
    });
    attempt.client.catch(() => onGone?.());
    const dial: Connecting = {
      address,
      connected: attempt.client,
      pending: attempt.pending,
      client: undefined,
      waiters: 0,
    };
    return dial;
  }
}

function abortedDial(address: RpcAddress, signal: AbortSignal): RpcError {
  return aborted(`Connecting to ${formatAddress(address)}`, signal, "not-handled");
}
