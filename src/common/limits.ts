import { type Rule, rules } from "./options.js";

const KiB = 1024;
const MiB = 1024 * KiB;

/** The options that are numbers. A time or a count may be Infinity unless it says otherwise. */
export interface Limits {
  /** How long an ask waits for its reply. Default: 120,000. `spark.rpc.askTimeout` */
  readonly askTimeoutMs: number;
  /** How long the lookup of an endpoint may take. Default: `askTimeoutMs`. `spark.rpc.lookupTimeout` */
  readonly lookupTimeoutMs: number;
  /** For the dial and every handshake together. Default: 10,000. `spark.rpc.io.connectionCreationTimeout` */
  readonly connectTimeoutMs: number;
  /** Closes a socket that awaits replies with no traffic. Default: 120,000. `spark.rpc.io.connectionTimeout` */
  readonly connectionTimeoutMs: number;
  /** A peer that sends nothing, even when prompted, is given up within this time. Default: 30,000. */
  readonly livenessTimeoutMs: number;
  /** Closes a connection that has carried no message for this long. Default: Infinity. */
  readonly unusedTimeoutMs: number;
  /** The longest pause between dials while a call waits for its peer. Default: 5,000. */
  readonly maxRedialDelayMs: number;
  /** How long `shutdown()` may drain. Default: 10,000. */
  readonly shutdownTimeoutMs: number;
  /** Releases a stream whose reading has not begun by then. Default: 120,000. */
  readonly unreadStreamTimeoutMs: number;
  /** A handler that takes longer is reported as slow. Default: 1,000. */
  readonly slowHandlerMs: number;
  /** One encoded message or reply, from 1 KiB to 1 GiB. Default: 128 MiB. `spark.rpc.message.maxSize` */
  readonly maxMessageBytes: number;
  /** Nesting within one message, up to 200. Default: 64. */
  readonly maxDepth: number;
  /** Values within one message. Default: 1,000,000. */
  readonly maxValues: number;
  /** Object shapes that a connection remembers, up to 65,535. Default: 1,024. */
  readonly maxShapes: number;
  /** Messages waiting for one endpoint. Default: 250,000. */
  readonly maxInboxMessages: number;
  /** The bytes of the messages waiting for one endpoint. Default: 64 MiB. */
  readonly maxInboxBytes: number;
  /** Connections, open or closed, that have messages waiting in one crowded inbox. Default: 20,000. */
  readonly maxInboxSenders: number;
  /** One endpoint's handlers in progress, detached ones included. Default: 250,000. */
  readonly maxRunningHandlers: number;
  /** Messages waiting to be sent to one remote endpoint. Default: 1,000,000. */
  readonly maxOutboxMessages: number;
  /** The bytes of the messages waiting to be sent to one remote endpoint. Default: 256 MiB. */
  readonly maxOutboxBytes: number;
  /** Open streams on one connection, each way. Default: 25,000. */
  readonly maxOpenStreams: number;
  /** How far a stream's producer may run ahead of its reader. Default: from 256 KiB, growing with the link. */
  readonly streamWindowBytes: number;
  /** Accepted sockets. Default: 10,000. */
  readonly maxConnections: number;
}

export const LIMITS: { readonly [K in keyof Limits]: readonly [fallback: number, rule: Rule] } = {
  askTimeoutMs: [120_000, rules.duration],
  lookupTimeoutMs: [120_000, rules.duration],
  connectTimeoutMs: [10_000, rules.duration],
  connectionTimeoutMs: [120_000, rules.duration],
  livenessTimeoutMs: [30_000, rules.duration],
  unusedTimeoutMs: [Infinity, rules.duration],
  maxRedialDelayMs: [5_000, rules.integer(1, 3_600_000)],
  shutdownTimeoutMs: [10_000, rules.duration],
  unreadStreamTimeoutMs: [120_000, rules.duration],
  slowHandlerMs: [1_000, rules.duration],
  maxMessageBytes: [128 * MiB, rules.integer(KiB, 1024 * MiB)],
  maxDepth: [64, rules.integer(1, 200)],
  maxValues: [1_000_000, rules.limit],
  maxShapes: [1024, rules.integer(0, 65_535)],
  maxInboxMessages: [250_000, rules.limit],
  maxInboxBytes: [64 * MiB, rules.limit],
  maxInboxSenders: [20_000, rules.limit],
  maxRunningHandlers: [250_000, rules.limit],
  maxOutboxMessages: [1_000_000, rules.limit],
  maxOutboxBytes: [256 * MiB, rules.limit],
  maxOpenStreams: [25_000, rules.limit],
  streamWindowBytes: [256 * KiB, rules.integer(KiB, 1024 * MiB)],
  maxConnections: [10_000, rules.limit],
};
