import { ifPossible, RpcError } from "./errors.js";
import { checkOption, rules } from "./options.js";
import { quote } from "./text.js";

export interface RpcAddress {
  /** A host name or IP address, in lower case. IPv6 is in its short form, without brackets. */
  readonly host: string;
  readonly port: number;
  /** The absolute path of a Unix socket. With one, `host` is "localhost" and `port` is 0. */
  readonly path?: string;
  /** The name that TLS checks in place of `host`, for a member of a group that was found in DNS. */
  readonly servername?: string;
}

export type UnixAddress = RpcAddress & { readonly path: string };

const UNIX_PREFIX = "unix:";
/** The longest socket path that the system takes. Node would silently cut a longer path short. */
const MAX_SOCKET_PATH_BYTES = process.platform === "linux" ? 107 : 103;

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

/** What keeps `path` from being that of a Unix socket, if anything does. */
function socketPathProblem(path: string): string | undefined {
  if (!path.startsWith("/")) return "is not an absolute path";
  if (path.includes("\0") || !path.isWellFormed()) return "has a NUL or a broken character in it";
  const bytes = Buffer.byteLength(path);
  if (bytes <= MAX_SOCKET_PATH_BYTES) return undefined;
  return `is too long: it has ${bytes} bytes, and the system allows ${MAX_SOCKET_PATH_BYTES}`;
}

export function unixAddress(path: string): UnixAddress | undefined {
  return socketPathProblem(path) ? undefined : Object.freeze({ host: "localhost", port: 0, path });
}

export function checkedUnixAddress(option: string, path: string): UnixAddress {
  checkOption(option, path, rules.string);
  const address = unixAddress(path);
  if (address) return address;
  throw new RpcError("INVALID_OPTION", `Invalid ${option}: ${quote(path)} ${socketPathProblem(path)}`);
}

function socketPathIn(text: string): string | undefined {
  if (!text.startsWith(UNIX_PREFIX) || HOST_AND_PORT.test(text)) return undefined;
  return ifPossible(() => decodeURIComponent(text.slice(UNIX_PREFIX.length))) ?? "";
}

/** Why `parseAddress` gave nothing, as part of a sentence about a URI. */
export function addressProblem(text: string): string {
  const path = socketPathIn(text);
  if (path === undefined) return "it needs a valid host, and a port from 1 to 65535";
  return `its socket path ${socketPathProblem(path)}`;
}

/** Reads `host:port`, `[ipv6]:port` or `unix:/path`. */
export function parseAddress(text: string): RpcAddress | undefined {
  const path = socketPathIn(text);
  if (path !== undefined) return unixAddress(path);
  const [, host, port] = HOST_AND_PORT.exec(text) ?? [];
  return host === undefined ? undefined : toAddress(host, Number(port));
}

/** The host as URIs and Spark spell it: IPv6 in brackets. */
export function bracketed(host: string): string {
  return host.includes(":") ? `[${host}]` : host;
}

export function formatAddress({ host, port, path }: RpcAddress): string {
  return path ? UNIX_PREFIX + encodeURIComponent(path).replaceAll("%2F", "/") : `${bracketed(host)}:${port}`;
}

export function isSameAddress(a: RpcAddress, b: RpcAddress | undefined): boolean {
  return a.host === b?.host && a.port === b.port && a.path === b.path;
}

/** Drops a Unix socket's address, which a JVM could not dial. */
export function tcpOnly(address: RpcAddress | undefined): RpcAddress | undefined {
  return address?.path ? undefined : address;
}

export function isLoopback(host: string): boolean {
  // The short form of ::ffff:127.0.0.1 is ::ffff:7f00:1.
  return /^(localhost|::1|127(\.\d{1,3}){3}|::ffff:7f[\da-f]{2}:[\da-f]{1,4})$/.test(
    canonicalHost(host) ?? "",
  );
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
  const socketAt = rest.indexOf(`@${UNIX_PREFIX}/`);
  const at = socketAt < 0 ? rest.lastIndexOf("@") : socketAt;
  if (/[?#]/.test(rest) || rest.slice(0, socketAt < 0 ? undefined : at).includes("/")) {
    throw invalid("it may have no path, query or fragment");
  }
  if (at < 1) throw invalid("it has no endpoint name");
  const address = parseAddress(rest.slice(at + 1));
  if (!address) throw invalid(addressProblem(rest.slice(at + 1)));
  const name = ifPossible(() => decodeURIComponent(rest.slice(0, at)));
  if (name === undefined) throw invalid("its name has a broken percent escape");
  return { name, address };
}
