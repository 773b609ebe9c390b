import type { Resolver } from "node:dns/promises";
import { onAbort } from "../common/abort-watch.js";
import { canonicalHost, parseAddress, type RpcAddress } from "../common/address.js";
import { RpcError } from "../common/errors.js";
import { checkOption, checkOptions, rules } from "../common/options.js";
import { quote } from "../common/text.js";
import { pause } from "../common/waiting.js";
import type { MemberSource } from "./group-ref.js";
import { fullNames, systemSearchList } from "./search-list.js";

const SHORTEST_TTL_MS = 1000;
/** The longest that a DNS answer is used. Docker's last ten minutes, too long for a new replica to stand idle. */
const LONGEST_TTL_MS = 30_000;
const RESOLVER_OPTIONS = { timeout: 1000, tries: 2 };
/** The codes by which a DNS server says that there is no such name, or no record of that type. */
const NO_RECORDS = ["ENOTFOUND", "ENODATA"];
const NO_ANSWER = ["ETIMEOUT", "ECONNREFUSED", "ECANCELLED"];

export interface DnsOptions {
  /** The DNS servers to ask, each as `ip` or `ip:port`. Default: the system's. */
  readonly servers?: readonly string[] | undefined;
  /** The domains in which to try the name. Default: those of /etc/resolv.conf, or none with `servers`. */
  readonly search?: readonly string[] | undefined;
  /** Takes only A or only AAAA records, so that a replica with both counts once. Default: both. */
  readonly family?: 4 | 6 | undefined;
}

interface Found {
  readonly host: string;
  readonly port: number;
  readonly ttlMs: number;
}

interface Query {
  readonly resolver: Resolver;
  /** Returns no records for a DNS query that fails, so that the answers to the other queries are still used. */
  records<T>(question: Promise<T[]>): Promise<T[]>;
}

type LookUp = (query: Query, fullName: string) => Promise<Found[]>;

const isName = (name: unknown): boolean =>
  typeof name === "string" && !name.includes(":") && canonicalHost(name) !== undefined;

function isServer(server: unknown): boolean {
  const host = typeof server === "string" ? (parseAddress(server)?.host ?? canonicalHost(server)) : undefined;
  return /:|^\d+(\.\d+){3}$/.test(host ?? "");
}

const nameRule = rules.rule("a DNS name, with no port", isName);
const OPTIONS = {
  servers: rules.rule(
    "an array of at least one ip or ip:port",
    (value) => Array.isArray(value) && value.length > 0 && value.every(isServer),
  ),
  search: rules.rule("an array of DNS names", (value) => Array.isArray(value) && value.every(isName)),
  family: rules.oneOf(4, 6),
};

/**
 * The members at a name's A and AAAA records, as a Kubernetes headless service or Docker Compose gives them.
 * TLS checks each member's certificate against `name`.
 *
 * @example
 * env.groupRef<Pricing>("pricing", dnsMembers("pricing.shop.svc", 7077));
 */
export function dnsMembers(name: string, port: number, options: DnsOptions = {}): MemberSource {
  checkOption("name for dnsMembers", name, nameRule);
  checkOption("port for dnsMembers", port, rules.integer(1, 65_535));
  checkOptions("dnsMembers", options, OPTIONS);
  const { family } = options;
  return sourceOf(name, name, options, (query, fullName) => addressesOf(query, fullName, port, family));
}

/**
 * The members at a name's SRV records of the lowest priority. Weights are ignored. TLS checks each member's
 * certificate against `name` without its `_service._protocol`.
 *
 * @example
 * env.groupRef<Pricing>("pricing", srvMembers("_rpc._tcp.pricing.shop.svc"));
 */
export function srvMembers(name: string, options: DnsOptions = {}): MemberSource {
  checkOption("name for srvMembers", name, nameRule);
  checkOptions("srvMembers", options, OPTIONS);
  const { family } = options;
  return sourceOf(name, name.replace(/^_[^.]*\._[^.]*\./, ""), options, async (query, fullName) => {
    const records = await query.records(query.resolver.resolveSrv(fullName));
    const lowest = Math.min(...records.map(({ priority }) => priority));
    // Skip a record with an empty target, which says that the service is not offered.
    const targets = records.filter((record) => record.priority === lowest && record.name !== "");
    const found = await Promise.all(targets.map((each) => addressesOf(query, each.name, each.port, family)));
    return found.flat();
  });
}

async function addressesOf(
  { resolver, records }: Query,
  name: string,
  port: number,
  family?: 4 | 6,
): Promise<Found[]> {
  const answers = await Promise.all([
    family === 6 ? [] : records(resolver.resolve4(name, { ttl: true })),
    family === 4 ? [] : records(resolver.resolve6(name, { ttl: true })),
  ]);
  // The TTL may be missing: Node gives one with only the first 256 records of an answer.
  return answers.flat().map(({ address, ttl = Infinity }) => ({ host: address, port, ttlMs: ttl * 1000 }));
}

function sourceOf(
  name: string,
  tlsName: string,
  { servers, search }: DnsOptions,
  lookUp: LookUp,
): MemberSource {
  const servername = tlsName.replace(/\.$/, "");
  const given = { servers: servers && [...servers], domains: search ? [...search] : servers && [] };

  async function find(signal: AbortSignal): Promise<Found[]> {
    const searchList = given.domains ? { domains: given.domains, ndots: Infinity } : await systemSearchList();
    // Each lookup has a new resolver, so that its cache cannot hide a change.
    const resolver = new (process.getBuiltinModule("node:dns/promises").Resolver)(RESOLVER_OPTIONS);
    if (given.servers) resolver.setServers(given.servers);
    let cause: NodeJS.ErrnoException | undefined;
    /** Whether a server has answered about the last name, if only to say that it has nothing. */
    let isAnswered = true;
    const records: Query["records"] = (question) =>
      question.then(
        (answer) => {
          isAnswered = true;
          return answer;
        },
        (error: NodeJS.ErrnoException) => {
          if (!NO_RECORDS.includes(error.code as string)) cause ??= error;
          if (!NO_ANSWER.includes(error.code as string)) isAnswered = true;
          return [];
        },
      );
    const stopListening = onAbort(signal, () => resolver.cancel());
    try {
      // As in glibc, the search goes on after a failure, but not after silence: a later domain may be another service's.
      for (const fullName of fullNames(name, searchList)) {
        if (signal.aborted || !isAnswered) break;
        isAnswered = false;
        const found = await lookUp({ resolver, records }, fullName);
        if (found.length > 0) return found;
      }
    } finally {
      stopListening();
    }
    const problem = cause?.message ?? "it has no addresses (NXDOMAIN, or an empty answer)";
    throw new RpcError("CONNECT_FAILED", `Cannot look up ${quote(name)} in DNS: ${problem}`, { cause });
  }

  return { [Symbol.asyncIterator]: () => new Lookups(find, servername) };
}

/** Looks a name up again each time its answer expires. A generator could not be woken in its pause. */
class Lookups implements AsyncIterator<RpcAddress[], undefined> {
  readonly #find: (signal: AbortSignal) => Promise<Found[]>;
  readonly #servername: string;
  readonly #ended = new AbortController();
  #expired = new AbortController();
  #ttlMs: number | undefined;

  constructor(find: (signal: AbortSignal) => Promise<Found[]>, servername: string) {
    this.#find = find;
    this.#servername = servername;
  }

  async next(): Promise<IteratorResult<RpcAddress[], undefined>> {
    const { signal } = this.#ended;
    if (this.#ttlMs !== undefined) {
      await pause(SHORTEST_TTL_MS, signal);
      await pause(this.#ttlMs - SHORTEST_TTL_MS, this.#expired.signal);
    }
    if (signal.aborted) return this.return();
    this.#expired = new AbortController();
    const found = await this.#find(signal).catch((error: unknown) =>
      signal.aborted ? [] : Promise.reject(error),
    );
    if (signal.aborted) return this.return();
    this.#ttlMs = Math.max(SHORTEST_TTL_MS, Math.min(LONGEST_TTL_MS, ...found.map(({ ttlMs }) => ttlMs)));
    return { value: found.map(({ host, port }) => ({ host, port, servername: this.#servername })) };
  }

  refresh(): void {
    this.#expired.abort();
  }

  async return(): Promise<IteratorResult<RpcAddress[], undefined>> {
    this.#ended.abort();
    this.#expired.abort();
    return { done: true, value: undefined };
  }
}
