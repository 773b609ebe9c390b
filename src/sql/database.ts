import type { Outcome, Scope } from "../durable/store.js";
import type { ChangeList, ReadName } from "./statements.js";

export type Parameter = string | number | null;

export interface RecordRow {
  readonly key: string;
  readonly value: string;
  readonly revision: number;
}

export type RecordWrite =
  | {
      readonly op: "create";
      readonly key: string;
      readonly value: string;
      readonly lease: string | undefined;
    }
  | { readonly op: "delete"; readonly key: string; readonly revision: number }
  | { readonly op: "revoke"; readonly lease: string };

export interface KeyWrite {
  readonly key: string;
  /** The revision of the shard's record, which no other record ever has. */
  readonly revision: number;
  readonly expected: number;
  readonly version: number;
  readonly value: string;
  readonly note: string | undefined;
  readonly logs: string | undefined;
}

/** A commit as rows, whose fields are named after their columns. A list with no rows is absent. */
export interface CommitRows {
  readonly keys: readonly KeyWrite[];
  readonly changes: Partial<Record<ChangeList, { readonly key: string }[]>>;
}

/** What Postgres and SQLite each do in their own way. Texts are escaped already, and each write is one transaction. */
export interface Database {
  /** The longest that a watch waits between two reads. */
  readonly pollMs: number;
  /** A database that has no store gives no rows, and is left as it is. */
  read<Row>(name: ReadName, parameters: readonly Parameter[]): Promise<Row[]>;
  grantLease(id: string, ttlMs: number): Promise<void>;
  renewLease(id: string): Promise<boolean>;
  /**
   * Ends the leases that have expired, and then makes the writes in order. For a "create" it gives the record that
   * the key then has, or null if the lease has ended.
   */
  writeRecords(writes: readonly RecordWrite[]): Promise<readonly (RecordRow | null)[]>;
  commit(scope: Scope, rows: CommitRows): Promise<readonly Outcome[]>;
  expireReplies(scope: Scope, now: number, limit: number): Promise<number>;
}
