import type { StateStore } from "../durable/store.js";

export interface StoreEntry {
  readonly key: string;
  readonly value: string;
  /** The store's revision when the key was created. It is higher than that of any key created before. */
  readonly revision: bigint;
}

/** A key that was written, or, without a value, one that was deleted. */
export type StoreChange = StoreEntry | { readonly key: string; readonly value?: undefined };

/** A watch throws this, once, when the store has lost writes that it had shown, as a restored backup has. */
export class RevisionWentBack extends Error {
  constructor(from: bigint, to: bigint) {
    super(
      `The store's revision went back from ${from} to ${to}, so epochs will repeat and fencing is not safe`,
    );
  }
}

/**
 * Where a cluster keeps its members and owners. Every write is atomic, and all processes see one order of them.
 * A call that fails may still take effect later, and each is safe to repeat. None may hang for ever.
 */
export interface ClusterStore {
  /** @internal Where durable endpoints keep their state. A store without it refuses them. */
  readonly state?: StateStore | undefined;
  /** The default of `joinCluster`'s option `leaseMs` with this store. Default: 15,000. */
  readonly leaseMs?: number | undefined;
  /** A new lease. Unless it is revoked, it lasts at least `ttlMs` from this call and from each call that renews it. */
  grantLease(ttlMs: number): Promise<string>;
  /** Renews a lease. Returns false if the lease has ended. */
  renewLease(lease: string): Promise<boolean>;
  /** Ends the lease, if it has not ended. The end of a lease deletes its keys, in their order. */
  revokeLease(lease: string): Promise<void>;
  /** Creates the key unless it exists, and gives whichever entry it then has. It fails if the lease has ended. */
  create(key: string, value: string, lease?: string): Promise<StoreEntry>;
  /** Deletes the key if it has this revision. */
  delete(key: string, revision: bigint): Promise<void>;
  /**
   * Yields all the entries under `prefix`, and from then on the changes to them, in order and with no gap.
   * It throws when it cannot go on, and ends when `signal` fires.
   */
  watch(prefix: string, signal: AbortSignal): AsyncIterable<readonly StoreChange[]>;
}
