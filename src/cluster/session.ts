import { randomBytes } from "node:crypto";
import { messageOf } from "../common/errors.js";
import { backoffMs, pause } from "../common/waiting.js";
import { type ClusterMember, folders, type Whereabouts, writeMember } from "./format.js";
import type { Lease } from "./lease.js";
import type { ClusterStore } from "./store.js";
import { LONGEST_RETRY_MS, type View } from "./view.js";

/** Where a cluster lives: its store, its prefix there, and this process's copy of its records. */
export interface Place {
  readonly store: ClusterStore;
  readonly prefix: string;
  readonly view: View;
  warn(text: string): void;
}

const PARALLEL_WRITES = 16;

/**
 * One member: a lease, and the records that are written under it.
 *
 * It is told which keys it wants, and writes until our copy of the store shows them. A write's answer is never relied
 * on, since a failed write may still take effect. A key that another member holds is taken once it is free.
 */
export class Session {
  readonly member: ClusterMember;
  readonly lease: Lease;
  readonly #place: Place;
  readonly #binding: Whereabouts["binding"];
  readonly #wanted = new Set<string>();
  /** The revision of each record that we gave up. Its deletion may take effect at any time, so it is never reused. */
  readonly #dropped = new Map<string, bigint>();
  readonly #toReview = new Set<string>();
  #writers = 0;
  #failures = 0;

  constructor(place: Place, lease: Lease, { address, binding }: Whereabouts) {
    this.member = { id: randomBytes(8).toString("hex"), address };
    this.lease = lease;
    this.#place = place;
    this.#binding = binding;
    const stopListening = place.view.listen((keys, isListing) => {
      // After a full listing, check every wanted key: our claim may have lost to a record that has since gone unseen.
      for (const key of isListing ? new Set([...keys, ...this.#wanted]) : keys) this.#review(key);
    });
    lease.ended.addEventListener("abort", stopListening);
  }

  /** The revision of this member's record at `key`, which only this member or the end of its lease will delete. */
  held(key: string): bigint | undefined {
    const revision = this.#wanted.has(key) ? this.#ownRevision(key) : undefined;
    return revision === this.#dropped.get(key) ? undefined : revision;
  }

  /** Whether we want the key and our copy of the store shows no holder, so that it may be ours already. */
  isClaiming(key: string): boolean {
    return this.#wanted.has(key) && !this.#place.view.get(key);
  }

  want(key: string): void {
    if (this.#wanted.has(key)) return;
    this.#wanted.add(key);
    this.#review(key);
  }

  drop(key: string): void {
    if (this.#wanted.delete(key)) this.#review(key);
  }

  #ownRevision(key: string): bigint | undefined {
    const record = this.#place.view.get(key);
    return record?.member?.id === this.member.id ? record.revision : undefined;
  }

  #review(key: string): void {
    const revision = this.#wanted.has(key) ? undefined : this.#ownRevision(key);
    if (revision !== undefined) this.#dropped.set(key, revision);
    if (!this.#writeFor(key)) return;
    this.#toReview.add(key);
    if (this.#writers < PARALLEL_WRITES) void this.#keepWriting();
  }

  /** The write that would bring the store nearer to what is wanted, if any would. */
  #writeFor(key: string): (() => Promise<unknown>) | undefined {
    const { store, prefix } = this.#place;
    if (this.isClaiming(key)) {
      const isBound = this.#binding && key.startsWith(folders.members);
      const value = writeMember(
        this.member,
        isBound ? { ...this.#binding, lease: this.lease.id } : undefined,
      );
      return () => store.create(prefix + key, value, this.lease.id);
    }
    const revision = this.#ownRevision(key);
    if (revision === undefined || revision !== this.#dropped.get(key)) return undefined;
    return () => store.delete(prefix + key, revision);
  }

  async #keepWriting(): Promise<void> {
    this.#writers++;
    for (const key of this.#toReview) {
      if (!this.lease.isLive) break;
      this.#toReview.delete(key);
      try {
        await this.#writeFor(key)?.();
        this.#failures = 0;
      } catch (error) {
        if (this.#failures === 0)
          this.#place.warn(`A write to the store failed, and is tried again: ${messageOf(error)}`);
        await pause(backoffMs(this.#failures++, LONGEST_RETRY_MS), this.lease.ended);
        this.#toReview.add(key);
      }
    }
    this.#writers--;
  }
}
