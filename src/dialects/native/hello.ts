import { formatAddress, parseAddress, type RpcAddress, tcpOnly, unixAddress } from "../../common/address.js";
import { ifPossible, RpcError } from "../../common/errors.js";
import { type Load, loadOf } from "../../flow/load.js";

export const MAX_HELLO_BYTES = 4096;

const PROTOCOL_VERSION = 1;
const PREFIX = "flintwire ";

/** The capabilities that every peer since release 0.2 has. A peer uses one only if our hello names it. */
const REQUIRED = ["fragments", "loans", "goodbye", "unix-sockets", "watches", "types"] as const;
/** What our hello names. A capability that is not required is used only if both sides name it. */
export const CAPABILITIES = [...REQUIRED, "many-streams", "routing", "families"] as const;
export type Capability = (typeof CAPABILITIES)[number];

/** What each side tells the other before they speak the native dialect. */
export interface Hello {
  readonly capabilities: readonly Capability[];
  readonly instance: string;
  readonly address: RpcAddress | undefined;
  /** `dial` counts the dialler's dials, and `route` identifies its Outbox. Both are 0 in the answering hello. */
  readonly dial: number;
  readonly route: number;
  /** The credit that the hello's reader always has for each endpoint of the hello's writer. */
  readonly share: Load;
  readonly maxMessageBytes: number;
  readonly maxShapes: number;
}

/** Formats a hello. `window` is unused, but release 0.2 refuses a hello without it. */
export function formatHello({ address, ...rest }: Hello & { readonly window: Load }): string {
  const fields = { version: PROTOCOL_VERSION, purpose: "rpc", ...rest };
  const tcp = tcpOnly(address);
  return PREFIX + JSON.stringify({ ...fields, address: tcp && formatAddress(tcp), path: address?.path });
}

/** Parses a hello, or returns undefined for anything else. Unknown parts are ignored, for later versions' sake. */
export function parseHello(content: unknown): Hello | "outdated" | undefined {
  if (typeof content !== "string" || !content.startsWith(PREFIX)) return undefined;
  const fields = ifPossible(() => JSON.parse(content.slice(PREFIX.length))) as
    | Record<string, unknown>
    | undefined;
  const count = (name: string, value: unknown, least: number): number => {
    if (Number.isSafeInteger(value) && (value as number) >= least) return value as number;
    throw malformed(name);
  };
  count("version", fields?.version, PROTOCOL_VERSION);
  const { capabilities, instance, address, path, purpose, dial, route, maxMessageBytes, maxShapes } =
    fields ?? {};
  if (purpose !== "rpc") throw malformed("purpose");
  if (typeof instance !== "string" || !/^[\w-]{1,64}$/.test(instance)) throw malformed("instance");
  const parsed = typeof address === "string" ? tcpOnly(parseAddress(address)) : undefined;
  if (address !== undefined && !parsed) throw malformed("address");
  const known = CAPABILITIES.filter((name) => Array.isArray(capabilities) && capabilities.includes(name));
  if (!REQUIRED.every((name) => known.includes(name))) return "outdated";
  return {
    capabilities: known,
    instance,
    address: parsed ?? (typeof path === "string" ? unixAddress(path) : undefined),
    dial: count("dial", dial, 0),
    route: count("route", route, 0),
    share: loadOf((unit) => count("share", (fields?.share as Partial<Load> | undefined)?.[unit], 0)),
    maxMessageBytes: count("maxMessageBytes", maxMessageBytes, 1024),
    maxShapes: count("maxShapes", maxShapes, 0),
  };
}

function malformed(field: string): RpcError {
  return new RpcError("PROTOCOL_ERROR", `The peer's hello has a missing or invalid ${field}`);
}
