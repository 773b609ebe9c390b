// Node's resolver gives TTLs but, unlike the system's, asks for a name only as it is written.
// A short name such as "pricing.shop.svc" needs the search list of resolv.conf.

export interface SearchList {
  readonly domains: readonly string[];
  /** A name with fewer dots than this is tried in the domains first. */
  readonly ndots: number;
}

export function parseResolvConf(text: string): SearchList {
  const last = (pattern: RegExp): string | undefined => [...text.matchAll(pattern)].at(-1)?.[1];
  const domains = last(/^(?:search|domain)[ \t]+([^#;\n]*)/gm)?.match(/\S+/g) ?? [];
  return {
    domains: domains.filter((domain) => domain !== "."),
    ndots: Number(last(/^options\b.*\bndots:(\d+)/gm) ?? 1),
  };
}

/** Reads the system's search list, which is empty if there is no resolv.conf. */
export async function systemSearchList(): Promise<SearchList> {
  const { readFile } = process.getBuiltinModule("node:fs/promises");
  return parseResolvConf(await readFile("/etc/resolv.conf", "utf8").catch(() => ""));
}

/** The full names to look up, in order. A name that ends in a dot is full already. */
export function fullNames(name: string, { domains, ndots }: SearchList): string[] {
  if (name.endsWith(".")) return [name];
  const searched = domains.map((domain) => `${name}.${domain}`);
  return name.split(".").length > ndots ? [name, ...searched] : [...searched, name];
}
