import { resolve } from "node:path";
import type { Step } from "../calls/interceptors.js";
import { warnOfMinifiedNames } from "../codec/errors.js";
import { checkedUnixAddress, type UnixAddress } from "../common/address.js";
import { concealing } from "../common/concealing.js";
import { RpcError } from "../common/errors.js";
import type { DeadLetter, Logger } from "../common/events.js";
import { LIMITS, type Limits } from "../common/limits.js";
import { onDemand } from "../common/on-demand.js";
import { checkOptions, hasMethod, type Rule, rules } from "../common/options.js";
import { type ValueType, valueTypesRule } from "../common/value-type.js";
import type { CaseClass, ScalaLine } from "../java/index.js";
import type { AuthOptions } from "../security/index.js";
import { hostRule, type TransportOptions } from "../transport/options.js";
import type { Interceptor } from "./endpoint.js";
import type { Settings } from "./settings.js";

const KiB = 1024;
const MiB = 1024 * KiB;
/** Room in a frame for its own header, and for the definitions of shapes, however small messages must be. */
const FRAME_SLACK_BYTES = 512 * KiB;

const importSecurity = onDemand(() => import("../security/index.js"));

type Optional<T> = { readonly [K in keyof T]?: T[K] | undefined };

interface Setup {
  /** Where to listen; 0 picks a free port. Without this or `path`, the env is in client mode. */
  readonly port: number;
  /** A Unix socket to listen on, in place of a port. A socket file that nothing listens on is replaced. */
  readonly path: string;
  /** The permissions of the socket file. Default: 0o600, for its owner only. */
  readonly socketMode: number;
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
  /** Classes that travel whole between Node processes. See `valueType`. */
  readonly types: readonly ValueType[];
  /** Run around every call, the first outermost. */
  readonly interceptors: readonly Interceptor[];
  /** Gets each one-way message that was not delivered. */
  readonly onDeadLetter: (letter: DeadLetter) => void;
  /** `console` or a pino logger, for example. Default: nothing is logged. */
  readonly logger: Logger;
  /** Has Node print an endpoint's first error that no caller, `onError` or logger gets. Default: true. */
  readonly emitWarnings: boolean;
  /** Serves `stats()` from the endpoint "flintwire-stats". Default: false. */
  readonly serveStats: boolean;
}

export interface RpcEnvOptions extends Optional<Setup>, Optional<Limits> {}

const SETUP: { readonly [K in keyof Setup]: Rule } = {
  port: rules.integer(0, 65_535),
  path: rules.string,
  socketMode: rules.integer(0, 0o777),
  host: hostRule,
  advertisedHost: hostRule,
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
  types: valueTypesRule,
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
  emitWarnings: rules.boolean,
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

  const socket = socketAddress(options);
  warnOfMinifiedNames(options.errors ?? []);

  const given = { ...options, lookupTimeoutMs: options.lookupTimeoutMs ?? options.askTimeoutMs };
  const limits = Object.fromEntries(
    entries.map(([name, [fallback]]) => [name, given[name] ?? fallback]),
  ) as Record<keyof Limits, number>;
  // The secret stays inside the authenticator, where inspecting an env cannot reach it.
  const { auth, tls, interceptors = [], ...rest } = options;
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
  const steps = (direction: keyof Interceptor): Step[] =>
    interceptors.flatMap((each) => (each[direction] as Step | undefined)?.bind(each) ?? []);
  const settings = {
    ...rest,
    limits,
    types: options.types && [...options.types],
    socket,
    growsStreamWindows: options.streamWindowBytes === undefined,
    incoming: steps("incoming"),
    outgoing: steps("outgoing"),
  };
  // Everything is copied before this first await, since the caller may go on to change its options.
  const authenticator = auth && (await authenticatorFor({ ...auth }));
  return { ...settings, transport: { ...transport, auth: authenticator } };
}

function socketAddress({ path, port, socketMode }: RpcEnvOptions): UnixAddress | undefined {
  const invalid = (text: string): RpcError => new RpcError("INVALID_OPTION", text);
  if (path === undefined && socketMode !== undefined) throw invalid("Option socketMode needs a path");
  if (path === undefined) return undefined;
  if (port !== undefined) throw invalid("An env listens on a port or on a path, not on both");
  return checkedUnixAddress("option path", resolve(path));
}

async function authenticatorFor(auth: AuthOptions): Promise<TransportOptions["auth"]> {
  return (await importSecurity("LIMIT_EXCEEDED")).sharedSecret(auth);
}
