import { onAbort } from "../common/abort-watch.js";
import { clockMs } from "../common/clock.js";
import { ifPossible, messageOf, RpcError } from "../common/errors.js";
import { quote } from "../common/text.js";
import { backoffMs, pause } from "../common/waiting.js";
import { CONFIG, folders, readConfig, type Whereabouts, writeConfig } from "./format.js";
import { Lease } from "./lease.js";
import { type Place, Session } from "./session.js";
import { leasesOfPredecessors } from "./takeover.js";
import { LONGEST_RETRY_MS } from "./view.js";

export interface MemberSettings extends Whereabouts {
  readonly leaseMs: number;
  readonly shards: number;
}

interface Wait {
  readonly holdsProcess?: boolean;
  readonly withdrawn?: AbortSignal | undefined;
}

/** How long to wait to be listed in the store: long enough for the store to elect a new leader. */
const LISTING_TIMEOUT_MS = 15_000;

/** Keeps a process in its cluster. When its lease is lost, it joins as a new member, and writes its records again. */
export class Membership {
  session: Session | undefined;
  lostLeases = 0;
  readonly #place: Place;
  readonly #settings: MemberSettings;
  /** The key prefixes in the store under which this process keeps a record, such as `members/`. */
  readonly #listings = new Set<string>();
  readonly #listeners = new Set<() => void>();
  readonly #left = new AbortController();
  /** The latest lease, which may have ended. */
  #lease: Lease | undefined;

  constructor(place: Place, settings: MemberSettings) {
    this.#place = place;
    this.#settings = settings;
  }

  get sinceRenewalMs(): number {
    return this.#lease ? clockMs() - this.#lease.renewedAt : 0;
  }

  /** Calls `listener` whenever `session` changes, and returns the way to stop that. */
  listen(listener: () => void): () => void {
    this.#listeners.add(listener);
    return () => void this.#listeners.delete(listener);
  }

  /** Stores a new cluster's format and shard count. Throws if an existing cluster's differ from this process's. */
  async checkConfig(): Promise<void> {
    const { store, prefix } = this.#place;
    const { shards } = this.#settings;
    const entry = await store.create(prefix + CONFIG, writeConfig(shards));
    const recorded = readConfig(entry);
    if (recorded === shards) return;
    const text = `Invalid option shards: this process has ${shards}, and ${quote(entry.key)} has ${recorded}`;
    throw new RpcError("INVALID_OPTION", `${text}. Every process of a cluster needs the same number`);
  }

  async join(): Promise<void> {
    await this.#startSession();
    // Getting a lease shows that this env still has its port, so any other member listed with that socket is dead.
    for (const id of leasesOfPredecessors(this.#place.view, this.#settings)) {
      this.#place.warn("The last process at this address died as a member. Its lease is ended now");
      await this.#revoke({ id });
    }
    await this.list(folders.members);
  }

  /** Adds this process's record under `folder`. Resolves when our copy of the store shows it, or `withdrawn` fires. */
  async list(folder: string, withdrawn?: AbortSignal): Promise<void> {
    this.#listings.add(folder);
    this.session?.want(folder + this.session.member.id);
    if ((await this.#whenListed(folder, { withdrawn })) || withdrawn?.aborted) return;
    this.unlist(folder);
    if (this.#left.signal.aborted) throw hasLeft();
    const text = `The store did not list this process in ${quote(this.#place.prefix + folder)}`;
    throw new RpcError("TIMEOUT", `${text} within ${LISTING_TIMEOUT_MS} ms`);
  }

  unlist(folder: string): void {
    this.#listings.delete(folder);
    this.session?.drop(folder + this.session.member.id);
  }

  /** Ends the lease here first, so that nothing answers once the store has freed its shards. */
  async leave(): Promise<void> {
    const lease = this.session?.lease;
    this.#left.abort();
    lease?.end(hasLeft().message);
    if (lease) await this.#revoke(lease);
  }

  async #startSession(): Promise<void> {
    const { store, view } = this.#place;
    const lease = await Lease.grant(store, this.#settings.leaseMs);
    if (this.#left.signal.aborted) lease.end(hasLeft().message);
    if (!lease.isLive) {
      await this.#revoke(lease);
      if (this.#left.signal.aborted) throw hasLeft();
      throw new RpcError("TIMEOUT", "The store took longer to grant a lease than the lease lasts");
    }
    const session = new Session(this.#place, lease, this.#settings);
    this.#lease = lease;
    const ownKey = folders.members + session.member.id;
    let wasListed = false;
    const stopListening = view.listen((keys) => {
      if (wasListed && !view.get(ownKey)) lease.end("The store no longer lists this member");
      wasListed = view.get(ownKey) !== undefined;
      if (keys.has(CONFIG) && !this.#agreesWithView())
        lease.end("The cluster's config was changed in the store");
    });
    lease.ended.addEventListener("abort", () => {
      stopListening();
      this.#setSession(undefined);
      if (!this.#left.signal.aborted) void this.#rejoin(lease);
    });
    for (const folder of this.#listings) session.want(folder + session.member.id);
    this.#setSession(session);
  }

  #agreesWithView(): boolean {
    const { config } = this.#place.view;
    return config !== undefined && ifPossible(() => readConfig(config)) === this.#settings.shards;
  }

  #setSession(session: Session | undefined): void {
    this.session = session;
    for (const listener of this.#listeners) listener();
  }

  async #rejoin(lost: Lease): Promise<void> {
    const { signal } = this.#left;
    this.lostLeases++;
    this.#place.warn(`${messageOf(lost.ended.reason)}. This process owns no keys until it has joined again`);
    let lastProblem = "";
    for (let failures = 0; ; failures++) {
      await pause(backoffMs(failures, LONGEST_RETRY_MS), signal);
      if (signal.aborted) break;
      try {
        await this.checkConfig();
        await this.#startSession();
        break;
      } catch (error) {
        const { code } = error as RpcError;
        if (code !== lastProblem) this.#place.warn(`Cannot join again yet: ${messageOf(error)}`);
        lastProblem = code;
      }
    }
    // Revoke the old lease only once the new records exist, so that this process is never missing from a group.
    await Promise.all([...this.#listings].map((folder) => this.#whenListed(folder, { holdsProcess: false })));
    await this.#revoke(lost);
  }

  /** Revokes a lease. A failure is only logged, since the lease then expires by itself. */
  async #revoke(lease: Pick<Lease, "id">): Promise<void> {
    await this.#place.store.revokeLease(lease.id).catch((error: unknown) => {
      this.#place.warn(`The lease could not be revoked, and is left to expire: ${messageOf(error)}`);
    });
  }

  #whenListed(folder: string, { holdsProcess = true, withdrawn }: Wait): Promise<boolean> {
    const isListed = (): boolean => this.session?.held(folder + this.session.member.id) !== undefined;
    if (isListed() || this.#left.signal.aborted) return Promise.resolve(isListed());
    return new Promise((resolve) => {
      const end = (): void => {
        clearTimeout(timer);
        for (const stopListening of listeners) stopListening?.();
        resolve(isListed());
      };
      const timer = setTimeout(end, LISTING_TIMEOUT_MS);
      if (!holdsProcess) timer.unref();
      const listeners = [
        this.#place.view.listen(() => isListed() && end()),
        onAbort(this.#left.signal, end),
        withdrawn && onAbort(withdrawn, end),
      ];
    });
  }
}

export function hasLeft(): RpcError {
  return new RpcError("ENV_STOPPED", "This process has left the cluster");
}
