import { randomUUID } from "node:crypto";
import type { ClusterStore, StoreChange, StoreEntry } from "../cluster/store.js";
import { onAbort } from "../common/abort-watch.js";
import { RpcError } from "../common/errors.js";
import { clearRealTimeout, setRealTimeout } from "../common/event-loop.js";
import { nextTurn } from "../common/waiting.js";
import type { StateStore } from "../durable/store.js";
import type { Database, RecordRow, RecordWrite } from "./database.js";
import { escapeText, unescapeText } from "./format.js";
import { SqlState } from "./state.js";

/** A row of a listing or of the changes. `overdue` counts the leases that have expired and not yet been ended. */
interface WatchedRow {
  readonly key: string | null;
  readonly value: string | null;
  readonly revision: number;
  readonly overdue: number;
}

interface PendingWrite {
  readonly write: RecordWrite;
  resolve(row: RecordRow | null): void;
  reject(error: unknown): void;
}

const CHANGES_PER_READ = 4096;
/** Changes come in bursts, so a watch that has seen one looks again this soon, and then ever less often. */
const SHORTEST_POLL_MS = 4;

/**
 * A cluster's store in a SQL database.
 *
 * Each change of a record takes its revision from one locked row, so revisions commit in their order, and a watch
 * that polls for later ones misses none. No server ends a lease: whoever first sees that one has expired does.
 */
export class SqlStore implements ClusterStore {
  readonly leaseMs = 5000;
  readonly state: StateStore;
  readonly #database: Database;
  readonly #pending: PendingWrite[] = [];
  /** One for each watch. It has that watch read now. */
  readonly #hurries = new Set<() => void>();
  #isWriting = false;

  constructor(database: Database) {
    this.#database = database;
    this.state = new SqlState(database);
  }

  async grantLease(ttlMs: number): Promise<string> {
    const id = randomUUID();
    await this.#database.grantLease(id, Math.ceil(ttlMs));
    return id;
  }

  renewLease(lease: string): Promise<boolean> {
    return this.#database.renewLease(lease);
  }

  async revokeLease(lease: string): Promise<void> {
    await this.#write({ op: "revoke", lease: escapeText(lease) });
  }

  async create(key: string, value: string, lease?: string): Promise<StoreEntry> {
    const row = await this.#write({ op: "create", key: escapeText(key), value: escapeText(value), lease });
    if (!row) throw new RpcError("REQUEST_FAILED", "The lease was not found");
    return changeOf(row) as StoreEntry;
  }

  async delete(key: string, revision: bigint): Promise<void> {
    await this.#write({ op: "delete", key: escapeText(key), revision: Number(revision) });
  }

  async *watch(prefix: string, signal: AbortSignal): AsyncGenerator<readonly StoreChange[]> {
    const storedPrefix = escapeText(prefix);
    const listing = await this.#list(storedPrefix);
    let seen = listing.find(({ key }) => key === null)?.revision ?? 0;
    let waitMs = SHORTEST_POLL_MS;
    let wake: (() => void) | undefined;
    const hurry = (): void => {
      waitMs = 0;
      wake?.();
    };
    this.#hurries.add(hurry);
    const stopListening = onAbort(signal, hurry);
    try {
      yield listing.filter(({ key }) => key !== null).map(changeOf);
      while (!signal.aborted) {
        if (waitMs > 0) {
          await new Promise<void>((resolve) => {
            const timer = setRealTimeout(resolve, waitMs).unref();
            wake = () => resolve(clearRealTimeout(timer));
          });
        }
        if (signal.aborted) return;
        waitMs = Math.min(Math.max(2 * waitMs, SHORTEST_POLL_MS), this.#database.pollMs);
        const rows = await this.#changesAfter(seen);
        if (rows.length === 0 || signal.aborted) continue;
        seen = (rows.at(-1) as WatchedRow).revision;
        waitMs = Math.min(waitMs, SHORTEST_POLL_MS);
        const changes = rows.filter(({ key }) => key?.startsWith(storedPrefix)).map(changeOf);
        if (changes.length > 0) yield changes;
      }
    } catch (error) {
      if (!signal.aborted) throw error;
    } finally {
      this.#hurries.delete(hurry);
      stopListening();
    }
  }

  async #list(prefix: string): Promise<WatchedRow[]> {
    const read = (): Promise<WatchedRow[]> => this.#database.read("list_records", [prefix]);
    const rows = await read();
    return (await this.#endOverdueLeases(rows)) ? read() : rows;
  }

  /** The change at `revision` is read again. While it is there, no later one has been forgotten or undone. */
  async #changesAfter(revision: number): Promise<WatchedRow[]> {
    const read = (): Promise<WatchedRow[]> =>
      this.#database.read("list_changes", [revision, CHANGES_PER_READ]);
    let rows = await read();
    if (rows.length === 1 && (await this.#endOverdueLeases(rows))) rows = await read();
    if ((rows[0]?.revision ?? 0) === revision) return rows.slice(1);
    const causes = "It has gone back in time, or this process has not read it for minutes";
    throw new RpcError("REQUEST_FAILED", `The database no longer has revision ${revision}. ${causes}`);
  }

  /** Whether it ended any. A failure is passed over, since a role that may only read can still watch. */
  async #endOverdueLeases(rows: readonly WatchedRow[]): Promise<boolean> {
    if (!rows.some(({ overdue }) => overdue > 0)) return false;
    return this.#database.writeRecords([]).then(
      () => true,
      () => false,
    );
  }

  #write(write: RecordWrite): Promise<RecordRow | null> {
    return new Promise((resolve, reject) => {
      this.#pending.push({ write, resolve, reject });
      if (!this.#isWriting) void this.#keepWriting();
    });
  }

  /** Writes that wait at the same time share a transaction, so that a handoff takes few of them. */
  async #keepWriting(): Promise<void> {
    this.#isWriting = true;
    for (await nextTurn(); this.#pending.length > 0; await nextTurn()) {
      const batch = this.#pending.splice(0);
      try {
        const rows = await this.#database.writeRecords(batch.map(({ write }) => write));
        for (const [index, { resolve }] of batch.entries()) resolve(rows[index] ?? null);
        for (const hurry of this.#hurries) hurry();
      } catch (error) {
        for (const { reject } of batch) reject(error);
      }
    }
    this.#isWriting = false;
  }
}

function changeOf(row: Omit<WatchedRow, "overdue">): StoreChange {
  const key = unescapeText(row.key as string);
  return row.value === null
    ? { key }
    : { key, value: unescapeText(row.value), revision: BigInt(row.revision) };
}
