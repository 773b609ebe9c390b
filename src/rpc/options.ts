import { canonicalHost } from "../common/address.js";
import { concealing } from "../common/concealing.js";
import { RpcError } from "../common/errors.js";
import { checkOptions, type Rule, rules } from "../common/options.js";
import type { CaseClass, ScalaLine } from "../java/index.js";
import type { AuthOptions } from "../security/index.js";
import type { TransportOptions } from "../transport/options.js";
import type { Interceptor } from "./calls/interceptors.js";
import type { DeadLetter, Logger } from "./events.js";

const KiB = 1024;
const MiB = 1024 * KiB;
/** Room in a frame for its own header, and for the definitions of shapes, however small messages must be. */
const FRAME_SLACK_BYTES = 512 * KiB;

/** The options that are numbers. A time or a count may be Infinity unless it says otherwise. */
export interface Limits {
  /** Default: 120,000. `spark.rpc.askTimeout` */
  readonly askTimeoutMs: number;
  /** Default: `askTimeoutMs`. `spark.rpc.lookupTimeout` */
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
  /** Default: 64 MiB. */
  readonly maxInboxBytes: number;
  /** Connections, open or closed, that have messages waiting in one crowded inbox. Default: 20,000. */
  readonly maxInboxSenders: number;
  /** One endpoint's handlers in progress, detached ones included. Default: 250,000. */
  readonly maxRunningHandlers: number;
  /** Messages waiting to be sent to one remote endpoint. Default: 1,000,000. */
  readonly maxOutboxMessages: number;
  /** Default: 256 MiB. */
  readonly maxOutboxBytes: number;
  /** Open streams on one connection, each way. Default: 1,024. */
  readonly maxOpenStreams: number;
  /** How far a stream's producer may run ahead of its reader. Default: 256 KiB. */
  readonly streamWindowBytes: number;
  /** Accepted sockets. Default: 10,000. */
  readonly maxConnections: number;
}

type Optional<T> = { readonly [K in keyof T]?: T[K] | undefined };

interface Setup {
  /** Where to listen; 0 picks a free port. Without one the env is in client mode. */
  readonly port: number;
  /** Where to listen. Default: 127.0.0.1. `spark.driver.bindAddress` */
  readonly host: string;
  /** The host that peers are told to dial. Default: `host`. `spark.driver.host` */
  readonly advertisedHost: string;
  /** The port that peers are told to dial. Default: the one listened on. */
  readonly advertisedPort: number;
  /** How many following ports to try if `port` is taken. Default: 0. `spark.port.maxRetries` */
  readonly portRetries: number;
  /** `spark.authenticate`, `spark.network.crypto.*` */
  readonly auth: AuthOptions;
  /** Node's own TLS options, for listening and for dialling. `spark.ssl.rpc.*` */
  readonly tls: NonNullable<TransportOptions["tls"]>;
  /** Allows listening beyond loopback with neither `auth` nor client certificates. Default: false. */
  readonly allowUnauthenticated: boolean;
  /** Resolves host names, as in `net.connect`. Default: `dns.lookup`. */
  readonly lookup: NonNullable<TransportOptions["lookup"]>;
  /** "spark" speaks Spark's dialect even to flintwire peers. Default: "auto". */
  readonly dialect: "auto" | "spark";
  /** The Scala line of every JVM peer. Default: learned on each connection. */
  readonly scala: ScalaLine;
  /** The case classes that travel in the Spark dialect. */
  readonly classes: readonly CaseClass<string, unknown>[];
  /** Error classes that a remote error of the same name is rebuilt as. */
  readonly errors: readonly (new (
    ...args: never[]
  ) => Error)[];
  /** Run around every call, the first outermost. */
  readonly interceptors: readonly Interceptor[];
  /** Gets each one-way message that was not delivered. */
  readonly onDeadLetter: (letter: DeadLetter) => void;
  /** `console` or a pino logger, for example. Default: nothing is logged. */
  readonly logger: Logger;
  /** Serves `stats()` from the endpoint "flintwire-stats". Default: false. */
  readonly serveStats: boolean;
}

export interface RpcEnvOptions extends Optional<Setup>, Optional<Limits> {}

/** The options, with every limit filled in. */
export interface Settings extends Optional<Setup>, Limits {
  readonly transport: TransportOptions;
}

const LIMITS: { readonly [K in keyof Limits]: readonly [fallback: number, rule: Rule] } = {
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
  maxOpenStreams: [1024, rules.limit],
  streamWindowBytes: [256 * KiB, rules.integer(KiB, 1024 * MiB)],
  maxConnections: [10_000, rules.limit],
};

function hasMethod(value: unknown, name: string): boolean {
  return typeof (value as Record<string, unknown> | null | undefined)?.[name] === "function";
}

const host = rules.rule(
  "a host name or an IP address",
  (value) => typeof value === "string" && canonicalHost(value) !== undefined,
);

const SETUP: { readonly [K in keyof Setup]: Rule } = {
  port: rules.integer(0, 65_535),
  host,
  advertisedHost: host,
  advertisedPort: rules.integer(1, 65_535),
  portRetries: rules.integer(0, 65_535),
  auth: rules.object,
  tls: rules.object,
  allowUnauthenticated: rules.boolean,
  lookup: rules.function,
  dialect: rules.oneOf("auto", "spark"),
  scala: rules.oneOf("2.12", "2.13"),
  classes: rules.array,
  errors: rules.errorClasses,
  interceptors: rules.rule(
    "an array of objects with an outgoing or incoming method",
    (value) =>
      Array.isArray(value) &&
      value.every((item) => hasMethod(item, "outgoing") || hasMethod(item, "incoming")),
  ),
  onDeadLetter: rules.function,
  logger: rules.rule("an object with debug, warn and error methods", (value) =>
    ["debug", "warn", "error"].every((level) => hasMethod(value, level)),
  ),
  serveStats: rules.boolean,
};

const LISTENING_ONLY = ["host", "advertisedHost", "advertisedPort"] as const;

export async function resolveSettings(options: RpcEnvOptions): Promise<Settings> {
  const entries = Object.entries(LIMITS) as [keyof Limits, readonly [number, Rule]][];
  const limitRules = Object.fromEntries(entries.map(([name, [, rule]]) => [name, rule]));
  checkOptions("RpcEnv.create", options, { ...SETUP, ...limitRules });
  const needsPort = LISTENING_ONLY.find((name) => options[name] !== undefined);
  if (needsPort && options.port === undefined) {
    throw new RpcError(
      "INVALID_OPTION",
      `Option ${needsPort} needs a port; without one an env does not listen`,
    );
  }

  const given = { ...options, lookupTimeoutMs: options.lookupTimeoutMs ?? options.askTimeoutMs };
  const limits = Object.fromEntries(
    entries.map(([name, [fallback]]) => [name, given[name] ?? fallback]),
  ) as Record<keyof Limits, number>;
  // The secret stays inside the authenticator, where inspecting an env cannot reach it.
  const { auth, tls, ...rest } = options;
  const transport: TransportOptions = {
    connectTimeoutMs: limits.connectTimeoutMs,
    connectionTimeoutMs: limits.connectionTimeoutMs,
    maxFrameBytes: limits.maxMessageBytes + FRAME_SLACK_BYTES,
    maxUnsentBytes: Math.max(limits.maxOutboxBytes, 64 * MiB) + 2 * limits.maxMessageBytes,
    maxConnections: limits.maxConnections,
    tls: tls && concealing({ ...tls }),
    lookup: options.lookup,
    allowUnauthenticated: options.allowUnauthenticated,
  };
  // Everything is copied before this first await, since the caller may go on to change its options.
  const authenticator = auth && (await authenticatorFor({ ...auth }));
  return { ...rest, ...limits, transport: { ...transport, auth: authenticator } };
}

async function authenticatorFor(auth: AuthOptions): Promise<TransportOptions["auth"]> {
  return (await import("../security/index.js")).sharedSecret(auth);
}
