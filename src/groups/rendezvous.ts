// Every process and every release must place a key alike, so these hashes never change.
// A member's id is its endpoint's URI, such as `spark://pricing@10.0.0.1:7077`.

import { mix } from "../common/hash.js";

export interface Hashed {
  readonly id: string;
  /** The result of `hashOf(id)`, kept so that it is computed once. */
  readonly hash: number;
}

/** 32-bit FNV-1a of the text's UTF-8, mixed. */
export function hashOf(text: string): number {
  let hash = 0x811c9dc5;
  for (const byte of Buffer.from(text)) hash = Math.imul(hash ^ byte, 0x01000193);
  return mix(hash) | 0;
}

/** The candidate that scores highest for this key. Removing any other candidate does not change the result. */
export function ownerOf<T extends Hashed>(keyHash: number, candidates: readonly T[]): T | undefined {
  let owner: T | undefined;
  let best = -1;
  for (const candidate of candidates) {
    const score = mix(keyHash ^ candidate.hash);
    if (score < best || (score === best && candidate.id > (owner as T).id)) continue;
    owner = candidate;
    best = score;
  }
  return owner;
}
