import { RpcError } from "./errors.js";
import { quote } from "./text.js";

export interface RpcAddress {
  /** A host name or IP address, in lower case. IPv6 is in its short form, without brackets. */
  readonly host: string;
  readonly port: number;
}

const HOST_NAME = /^[a-z0-9_][a-z0-9_.-]{0,252}$/;
const HOST_AND_PORT = /^(\[[^\]]*\]|[^:[\]]*):(\d{1,5})$/;

/** One spelling per host, or undefined if `host` is neither a name nor an IP address. */
export function canonicalHost(host: string): string | undefined {
  if (!host.includes(":")) return HOST_NAME.test(host.toLowerCase()) ? host.toLowerCase() : undefined;
  const literal = /^\[(.*)\]$/.exec(host)?.[1] ?? host;
  if (!/^[0-9a-f:.]+$/i.test(literal) || !URL.canParse(`http://[${literal}]`)) return undefined;
  return new URL(`http://[${literal}]`).hostname.slice(1, -1);
}

/** The canonical address, or undefined if nothing could be dialled there. */
export function toAddress(host: string, port: number): RpcAddress | undefined {
  const canonical = canonicalHost(host);
  if (canonical === undefined || !Number.isInteger(port) || port < 1 || port > 65535) return undefined;
  return Object.freeze({ host: canonical, port });
}

/** Reads `host:port` or `[ipv6]:port`. */
export function parseAddress(text: string): RpcAddress | undefined {
  const [, host, port] = HOST_AND_PORT.exec(text) ?? [];
  return host === undefined ? undefined : toAddress(host, Number(port));
}

/** The host as URIs and Spark spell it: IPv6 in brackets. */
export function bracketed(host: string): string {
  return host.includes(":") ? `[${host}]` : host;
}

export function formatAddress({ host, port }: RpcAddress): string {
  return `${bracketed(host)}:${port}`;
}

export function isLoopback(host: string): boolean {
  return host === "localhost" || host === "::1" || /^(::ffff:)?127(\.\d{1,3}){3}$/.test(host);
}

/** An endpoint's name, and its env's address unless that env is in client mode. */
export interface EndpointAddress {
  readonly name: string;
  readonly address: RpcAddress | undefined;
}

export function formatEndpointUri({ name, address }: EndpointAddress): string {
  const escaped = encodeURIComponent(name);
  return address ? `spark://${escaped}@${formatAddress(address)}` : `spark-client://${escaped}`;
}

export function parseEndpointUri(uri: string): { readonly name: string; readonly address: RpcAddress } {
  const invalid = (problem: string): RpcError =>
    new RpcError("INVALID_URI", `Invalid URI ${quote(String(uri))}: ${problem}. Use spark://name@host:port`);
  if (typeof uri !== "string" || !uri.startsWith("spark://")) throw invalid("it must start with spark://");
  const rest = uri.slice("spark://".length);
  if (/[/?#]/.test(rest)) throw invalid("it may have no path, query or fragment");
  const at = rest.lastIndexOf("@");
  if (at < 1) throw invalid("it has no endpoint name");
  const address = parseAddress(rest.slice(at + 1));
  if (!address) throw invalid("it needs a valid host, and a port from 1 to 65535");
  try {
    return { name: decodeURIComponent(rest.slice(0, at)), address };
  } catch {
    throw invalid("its name has a broken percent escape");
  }
}
