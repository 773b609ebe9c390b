import type { LookupFunction } from "node:net";
import { types } from "node:util";
import { canonicalHost } from "../common/address.js";
import { RpcError } from "../common/errors.js";
import { type Rule, rules } from "../common/options.js";
import type { TlsOptions } from "../pipes/tls.js";
import { LONGEST_FRAME_BYTES, RPC_HEADER_BYTES } from "../wire/frames.js";
import type { Authenticator } from "./authenticator.js";

export interface TransportOptions {
  /**
   * Closes a connection that awaits an answer and has had no traffic either way for this long.
   * Default: 120,000. `spark.rpc.io.connectionTimeout`.
   */
  readonly connectionTimeoutMs?: number | undefined;
  /**
   * The time allowed for DNS, TCP, TLS and authentication, on both sides. Default: 10,000.
   * `spark.rpc.io.connectionCreationTimeout`.
   */
  readonly connectTimeoutMs?: number | undefined;
  /** The longest frame that is read. Stream and upload bodies are not frames. Default: 129 MiB. */
  readonly maxFrameBytes?: number | undefined;
  /** Closes a connection whose peer leaves this much unread. Default: 512 MiB. */
  readonly maxUnsentBytes?: number | undefined;
  /** The most connections that a server holds. It closes further sockets as it accepts them. Default: 16,384. */
  readonly maxConnections?: number | undefined;
  /**
   * Chunks and streams being served on all connections together. The next requester is disconnected.
   * Default: Infinity. `spark.shuffle.maxChunksBeingTransferred`.
   */
  readonly maxChunksBeingTransferred?: number | undefined;
  /** Chunks and streams being served on one connection. Default: 16,384. */
  readonly maxQueuedTransfers?: number | undefined;
  /** Uploads of one connection that the handler has yet to answer. More are refused. Default: 256. */
  readonly maxUploadsInProgress?: number | undefined;
  /** Requests and one-way messages of one connection that the handler has yet to finish. Default: 65,536. */
  readonly maxRequestsInProgress?: number | undefined;
  /**
   * Certificates and host names are verified unless this says otherwise. `requestCert` with `ca`
   * demands client certificates. Default: plain text. `spark.ssl.rpc.*`.
   */
  readonly tls?: TlsOptions | undefined;
  /** A handshake that every connection must pass. Default: none. `spark.authenticate`. */
  readonly auth?: Authenticator | undefined;
  /** Resolves host names, and is called with `all: true`. Default: `dns.lookup`. */
  readonly lookup?: LookupFunction | undefined;
  /** Lets a server listen beyond loopback with neither `auth` nor client certificates. Default: false. */
  readonly allowUnauthenticated?: boolean | undefined;
}

const MIB = 1024 * 1024;

const DEFAULT_LIMITS = {
  connectionTimeoutMs: 120_000,
  connectTimeoutMs: 10_000,
  // Spark's largest message, and room for its envelope.
  maxFrameBytes: 129 * MIB,
  maxUnsentBytes: 512 * MIB,
  maxConnections: 16_384,
  maxChunksBeingTransferred: Number.POSITIVE_INFINITY,
  maxQueuedTransfers: 16_384,
  maxUploadsInProgress: 256,
  maxRequestsInProgress: 65_536,
};

export type Limits = Readonly<typeof DEFAULT_LIMITS>;

export function limitsOf(options: TransportOptions): Limits {
  const limits = { ...DEFAULT_LIMITS };
  for (const name of Object.keys(limits) as (keyof Limits)[]) limits[name] = options[name] ?? limits[name];
  limits.maxFrameBytes = Math.min(limits.maxFrameBytes, LONGEST_FRAME_BYTES);
  return limits;
}

export const transportOptionRules: Readonly<Record<keyof TransportOptions, Rule>> = {
  connectionTimeoutMs: rules.duration,
  connectTimeoutMs: rules.duration,
  maxFrameBytes: rules.limit,
  maxUnsentBytes: rules.limit,
  maxConnections: rules.limit,
  maxChunksBeingTransferred: rules.limit,
  maxQueuedTransfers: rules.limit,
  maxUploadsInProgress: rules.limit,
  maxRequestsInProgress: rules.limit,
  tls: rules.object,
  auth: rules.rule("an Authenticator, such as sharedSecret() returns", (value) => {
    const auth = value as Partial<Authenticator> | null;
    return typeof auth?.connect === "function" && typeof auth.accept === "function";
  }),
  lookup: rules.function,
  allowUnauthenticated: rules.boolean,
};

export const bytesRule: Rule = rules.rule("a Uint8Array", (value) => types.isUint8Array(value));
export const int32Rule: Rule = rules.integer(-(2 ** 31), 2 ** 31 - 1);
export const hostRule: Rule = rules.rule(
  "a host name or an IP address",
  (value) => typeof value === "string" && canonicalHost(value) !== undefined,
);

/** @internal Throws if a message is too large for a frame. The peer would close the connection, failing other calls. */
export function checkFitsFrame({ length }: Uint8Array, { maxFrameBytes }: Limits): void {
  if (length + RPC_HEADER_BYTES <= maxFrameBytes) return;
  throw new RpcError(
    "LIMIT_EXCEEDED",
    `A message of ${length} bytes does not fit maxFrameBytes (${maxFrameBytes})`,
  );
}
