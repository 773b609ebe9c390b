import { onAbort } from "../common/abort-watch.js";
import { RpcError } from "../common/errors.js";
import { nextTurn, Waiters } from "../common/waiting.js";
import { MemoryState } from "../durable/memory-state.js";
import type { ClusterStore, StoreChange, StoreEntry } from "./store.js";

interface MemoryLease {
  readonly ttlMs: number;
  readonly keys: Set<string>;
  timer?: NodeJS.Timeout;
}

/** A store in this process's memory, for development and tests. Any number of envs can share one. */
export function memoryStore(): ClusterStore {
  return new MemoryStore();
}

class MemoryStore implements ClusterStore {
  readonly state = new MemoryState((key, revision) => this.#entries.get(key)?.entry.revision === revision);
  readonly #entries = new Map<string, { readonly entry: StoreEntry; readonly lease?: MemoryLease }>();
  readonly #leases = new Map<string, MemoryLease>();
  readonly #watchers = new Set<(change: StoreChange) => void>();
  #lastLease = 0;
  /** Revisions start from the current time, so that epochs still rise for a database that outlives this process. */
  #revision = BigInt(Date.now()) * 1000n;

  async grantLease(ttlMs: number): Promise<string> {
    const id = String(++this.#lastLease);
    this.#leases.set(id, { ttlMs, keys: new Set() });
    await this.renewLease(id);
    return id;
  }

  async renewLease(id: string): Promise<boolean> {
    const lease = this.#leases.get(id);
    if (!lease) return false;
    clearTimeout(lease.timer);
    // A timer ends the lease, since some fake timers leave the clock alone. It gets 2 ms more, as Node's can be early.
    lease.timer = setTimeout(() => this.revokeLease(id), lease.ttlMs + 2).unref();
    return true;
  }

  async revokeLease(id: string): Promise<void> {
    const lease = this.#leases.get(id);
    this.#leases.delete(id);
    clearTimeout(lease?.timer);
    // The keys are deleted in order, as etcd does, so that a host's listing goes before its shards.
    for (const key of [...(lease?.keys ?? [])].sort()) this.#remove(key);
  }

  async create(key: string, value: string, leaseId?: string): Promise<StoreEntry> {
    const existing = this.#entries.get(key);
    if (existing) return existing.entry;
    const lease = leaseId === undefined ? undefined : this.#leases.get(leaseId);
    if (leaseId !== undefined && !lease) throw new RpcError("REQUEST_FAILED", "The lease was not found");
    const entry = { key, value, revision: ++this.#revision };
    this.#entries.set(key, { entry, lease });
    lease?.keys.add(key);
    for (const tell of this.#watchers) tell(entry);
    return entry;
  }

  async delete(key: string, revision: bigint): Promise<void> {
    if (this.#entries.get(key)?.entry.revision === revision) this.#remove(key);
  }

  async *watch(prefix: string, signal: AbortSignal): AsyncGenerator<readonly StoreChange[]> {
    const entries = [...this.#entries.values()].map(({ entry }) => entry);
    const changes: StoreChange[] = [];
    const changed = new Waiters();
    const tell = (change: StoreChange): void => {
      if (!change.key.startsWith(prefix)) return;
      changes.push(change);
      changed.wake();
    };
    this.#watchers.add(tell);
    const stopListening = onAbort(signal, () => changed.wake());
    try {
      yield entries.filter(({ key }) => key.startsWith(prefix));
      while (!signal.aborted) {
        if (changes.length === 0) await changed.wait();
        // Changes take a turn to arrive, as from a server, so that a long chain of them starves no timer.
        await nextTurn();
        if (!signal.aborted) yield changes.splice(0);
      }
    } finally {
      this.#watchers.delete(tell);
      stopListening();
    }
  }

  #remove(key: string): void {
    this.#entries.get(key)?.lease?.keys.delete(key);
    this.#entries.delete(key);
    for (const tell of this.#watchers) tell({ key });
  }
}
