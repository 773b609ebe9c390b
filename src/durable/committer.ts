import { randomInt } from "node:crypto";
import { clockMs } from "../common/clock.js";
import { messageOf, type RpcError } from "../common/errors.js";
import { quote } from "../common/text.js";
import { backoffMs, pause, Waiters } from "../common/waiting.js";
import { Batcher } from "./batcher.js";
import { MiB } from "./limits.js";
import { LONGEST_RETRY_MS } from "./reader.js";
import { type Shard, storeFailed } from "./shard.js";
import {
  CommitBlocked,
  CommitRefused,
  type KeyCommit,
  NO_ROW,
  type Outcome,
  type Scope,
  type StateStore,
} from "./store.js";

/** A key that has writes to commit. It has at most one commit under way. */
export interface Committing {
  readonly shard: Shard;
  readonly queuedBytes: number;
  /** Returns all that the key has written so far, as its batch starts. Undefined if it has dropped its writes. */
  takeCommit(version: number): KeyCommit | undefined;
  committed(): void;
  commitFailed(error: RpcError): void;
}

export interface CommitterSetup {
  readonly store: StateStore;
  readonly scope: Scope;
  readonly closed: AbortSignal;
  readonly totals: { commits: number; committedKeys: number; commitMs: number; failedCommits: number };
  warn(text: string): void;
  /** Called when a key's row in the database is not the one that this host last wrote or read. */
  wentBack(key: string): void;
}

interface Sent {
  readonly owner: Committing;
  readonly commit: KeyCommit;
}

/** Past this many bytes that wait for the database, no handler starts. */
const MAX_PENDING_BYTES = 64 * MiB;

/** Commits the writes of one durable endpoint's keys, many to a transaction, until each has a known outcome. */
export class Committer {
  readonly #setup: CommitterSetup;
  readonly #batcher = new Batcher<Committing>({
    // Two batches may run, so that the next need not wait while the database works on one.
    atOnce: 2,
    maxItems: 1000,
    maxBytes: 8 * MiB,
    bytesOf: (owner) => owner.queuedBytes,
    run: (owners) => this.#commit(owners),
  });
  /** The keys of batches that met a lock. Each is sent alone, so that a locked row holds up only its own key. */
  readonly #blocked = new Batcher<Sent & { readonly isInDoubt: boolean }>({
    atOnce: 3,
    maxItems: 1,
    run: (alone) => this.#send(alone, alone[0]?.isInDoubt === true),
  });
  /** One key and version from each recent transaction, oldest first. Reading it back shows if the commit was lost. */
  readonly #witnesses = new Map<string, { readonly version: number; readonly shard: Shard }>();
  readonly #room = new Waiters();
  #pendingBytes = 0;
  /** The last version given to a commit. It starts at random, so that no two hosts give a key the same version. */
  #lastVersion = randomInt(2 ** 47) * 32;

  constructor(setup: CommitterSetup) {
    this.#setup = setup;
  }

  get isFull(): boolean {
    return this.#pendingBytes > MAX_PENDING_BYTES;
  }

  whenRoom(): Promise<void> {
    return this.#room.wait();
  }

  /** Adds to the bytes that wait for a commit, or with a negative number subtracts those that no longer wait. */
  addPending(bytes: number): void {
    this.#pendingBytes += bytes;
    if (!this.isFull) this.#room.wake();
  }

  add(owner: Committing): void {
    this.#batcher.add(owner);
  }

  /** Looks for commits that the database has lost, which a key that only reads would never notice. */
  async verify(): Promise<void> {
    const { store, scope, wentBack } = this.#setup;
    const witnesses = [...this.#witnesses];
    if (witnesses.length === 0) return;
    const versions = await store.versions(
      scope,
      witnesses.map(([key]) => key),
    );
    let lost: string | undefined;
    for (const [index, [key, witness]] of witnesses.entries()) {
      if (this.#witnesses.get(key) !== witness) continue;
      const isOurs = !witness.shard.check();
      const isKept = versions[index] === witness.version;
      if (isOurs && !isKept) lost = key;
      // Keep checking the newest commit, in case the database loses it while nothing is being written.
      if (!isOurs || !isKept || index < witnesses.length - 1) this.#witnesses.delete(key);
    }
    if (lost !== undefined) wentBack(lost);
  }

  #commit(owners: readonly Committing[]): Promise<void> {
    const batch: Sent[] = [];
    for (const owner of owners) {
      const commit = owner.takeCommit(++this.#lastVersion);
      if (!commit) continue;
      // Stop checking this key's last commit separately, since the new commit checks its version.
      this.#witnesses.delete(commit.key);
      batch.push({ owner, commit });
    }
    return this.#send(batch, false);
  }

  /** Commits a batch, with retries. `isInDoubt` means that an earlier try may have been committed. */
  async #send(batch: readonly Sent[], isInDoubt: boolean): Promise<void> {
    const { totals, closed, warn } = this.#setup;
    for (let failures = 0; ; failures++) {
      batch = batch.filter(({ owner }) => this.#stillOwns(owner));
      if (batch.length === 0) return;
      let outcomes: readonly Outcome[];
      try {
        outcomes = await this.#try(batch, isInDoubt);
      } catch (error) {
        totals.failedCommits++;
        if (error instanceof CommitRefused) return this.#divide(batch, isInDoubt, error);
        if (error instanceof CommitBlocked) {
          const whose =
            batch.length > 1 ? `${batch.length} keys` : `key ${quote(batch[0]?.commit.key ?? "")}`;
          warn(
            `A commit of ${whose} waited for another transaction's lock, and is sent again: ${error.message}`,
          );
          for (const sent of batch) this.#blocked.add({ ...sent, isInDoubt });
          return;
        }
        if (failures === 0) warn(`A commit failed, and is sent again: ${messageOf(error)}`);
        isInDoubt = true;
        for (const { owner } of batch) owner.shard.hasDoubts = true;
        // The first retry has no pause: the usual cause is one broken connection, and the next may work at once.
        if (failures > 0) await pause(backoffMs(failures - 1, LONGEST_RETRY_MS), closed);
        continue;
      }
      return this.#settle(batch, outcomes);
    }
  }

  async #try(batch: readonly Sent[], isInDoubt: boolean): Promise<readonly Outcome[]> {
    const { store, scope, totals } = this.#setup;
    const commits = batch.map(({ commit }) => commit);
    const startedAt = clockMs();
    const outcomes = await store.commit(scope, commits);
    totals.commits++;
    totals.committedKeys += commits.length;
    totals.commitMs += clockMs() - startedAt;
    if (!isInDoubt || outcomes.every((outcome) => outcome === "committed")) return outcomes;
    const versions = await store.versions(
      scope,
      commits.map(({ key }) => key),
    );
    return outcomes.map((outcome, index) => {
      const { version } = commits[index] as KeyCommit;
      // A missing row shows that our deletion was committed only if nobody else can have owned the key.
      const hasLanded = versions[index] === version && (version !== NO_ROW || outcome === "conflict");
      return hasLanded ? "committed" : outcome;
    });
  }

  /** Halves a batch until the key that the database refuses is alone. */
  async #divide(batch: readonly Sent[], isInDoubt: boolean, refusal: CommitRefused): Promise<void> {
    if (batch.length === 1) {
      const error = storeFailed(`The database refused the key's writes: ${refusal.message}`, refusal);
      return batch[0]?.owner.commitFailed(error);
    }
    await this.#send(batch.slice(0, batch.length >> 1), isInDoubt);
    await this.#send(batch.slice(batch.length >> 1), isInDoubt);
  }

  #stillOwns(owner: Committing): boolean {
    const lost = owner.shard.check() ?? this.#setup.closed.reason;
    if (lost)
      owner.commitFailed(storeFailed(`The key's writes may not have been committed. ${lost.message}`));
    return !lost;
  }

  #settle(batch: readonly Sent[], outcomes: readonly Outcome[]): void {
    let witness: Sent | undefined;
    let conflict: string | undefined;
    for (const [index, sent] of batch.entries()) {
      const { owner, commit } = sent;
      if (outcomes[index] === "committed") {
        if (commit.version !== commit.expected) witness = sent;
        owner.committed();
      } else if (outcomes[index] === "fenced") {
        owner.commitFailed(
          storeFailed("The key's writes were refused: this process no longer owns its shard"),
        );
      } else {
        conflict = commit.key;
        owner.commitFailed(
          storeFailed("The key's writes were refused: its stored state is not what was loaded"),
        );
      }
    }
    if (outcomes.some((outcome) => outcome !== "committed")) this.#setup.totals.failedCommits++;
    if (witness) {
      this.#witnesses.set(witness.commit.key, {
        version: witness.commit.version,
        shard: witness.owner.shard,
      });
    }
    if (conflict !== undefined) this.#setup.wentBack(conflict);
  }
}
