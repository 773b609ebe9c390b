import type { Range } from "./store.js";

export interface ListOptions {
  /** Only the keys that start with this text. */
  readonly prefix?: string | undefined;
  /** Only the keys that come after this one, in the list's own direction. */
  readonly after?: string | undefined;
  /** The most entries to give, up to 10,000. Default: all, and more than 10,000 is an error. */
  readonly limit?: number | undefined;
  readonly reverse?: boolean | undefined;
}

/** Orders by code point, as every store does. `<` would put U+10000 before U+E000. */
export function compareText(a: string, b: string): number {
  const length = Math.min(a.length, b.length);
  for (let i = 0; i < length; i++) {
    if (a.charCodeAt(i) !== b.charCodeAt(i))
      return (a.codePointAt(i) as number) - (b.codePointAt(i) as number);
  }
  return a.length - b.length;
}

export function rangeOf({ prefix = "", after, reverse = false }: ListOptions, limit: number): Range {
  let from = prefix;
  let to = endOf(prefix);
  if (after !== undefined && reverse && (to === undefined || compareText(after, to) < 0)) to = after;
  if (after !== undefined && !reverse && compareText(after, from) >= 0) from = `${after}\0`;
  return { from, to, limit, reverse };
}

export function isInRange(text: string, { from, to }: Range): boolean {
  return compareText(text, from) >= 0 && (to === undefined || compareText(text, to) < 0);
}

/** The texts that `range` selects, in its order. */
export function selectRange(texts: Iterable<string>, range: Range): string[] {
  const sorted = [...texts].filter((text) => isInRange(text, range)).sort(compareText);
  return (range.reverse ? sorted.reverse() : sorted).slice(0, range.limit);
}

/** The first text that comes after all those that start with `prefix`. */
function endOf(prefix: string): string | undefined {
  const points = [...prefix].map((character) => character.codePointAt(0) as number);
  while (points.at(-1) === 0x10ffff) points.pop();
  const last = points.pop();
  if (last === undefined) return undefined;
  // Surrogates are not text, so U+E000 follows U+D7FF.
  return String.fromCodePoint(...points, last === 0xd7ff ? 0xe000 : last + 1);
}
