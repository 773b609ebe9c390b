import { messageOf, type RpcError } from "../common/errors.js";
import { backoffMs, pause } from "../common/waiting.js";
import { type ClusterMember, CONFIG, folders, KNOWN_FOLDER, readMember } from "./format.js";
import { type ClusterStore, RevisionWentBack, type StoreChange, type StoreEntry } from "./store.js";

/** A record in the store that names a member. A damaged record names none, but still takes up its key. */
export type MemberRecord =
  | {
      readonly revision: bigint;
      readonly member: ClusterMember;
      readonly value: string;
      readonly damage?: undefined;
    }
  | { readonly revision: bigint; readonly member?: undefined; readonly damage: RpcError };

/** Called with the keys that changed, without the cluster's prefix. After a full listing, some may be missing. */
type Listener = (keys: ReadonlySet<string>, isListing: boolean) => void;

export const LONGEST_RETRY_MS = 1000;
const EMPTY: ReadonlyMap<string, MemberRecord> = new Map();

export function folderOf(key: string): string {
  return key.slice(0, key.lastIndexOf("/") + 1);
}

/** This process's copy of a cluster's records. It may lag, and it stays as it is while the store is away. */
export class View {
  config: StoreEntry | undefined;
  readonly #store: ClusterStore;
  readonly #prefix: string;
  readonly #warn: (text: string) => void;
  readonly #reportError: (text: string) => void;
  readonly #folders = new Map<string, Map<string, MemberRecord>>();
  readonly #listeners = new Set<Listener>();

  constructor(store: ClusterStore, prefix: string, warn: (text: string) => void, reportError = warn) {
    this.#store = store;
    this.#prefix = prefix;
    this.#warn = warn;
    this.#reportError = reportError;
  }

  get folderNames(): string[] {
    return [...this.#folders.keys()];
  }

  /** Reads the records once, and does not follow later changes. */
  async read(): Promise<void> {
    for await (const listing of this.#store.watch(this.#prefix, new AbortController().signal)) {
      this.#apply(listing);
      return;
    }
  }

  /** Resolves once the copy is made, and keeps it up to date until `signal` fires. */
  open(signal: AbortSignal): Promise<void> {
    return new Promise((resolve, reject) => void this.#follow(signal, resolve, reject));
  }

  get(key: string): MemberRecord | undefined {
    return this.#folders.get(folderOf(key))?.get(key);
  }

  folder(name: string): ReadonlyMap<string, MemberRecord> {
    return this.#folders.get(name) ?? EMPTY;
  }

  membersIn(folder: string): ClusterMember[] {
    return [...this.folder(folder).values()].flatMap(({ member }) => member ?? []);
  }

  /** Calls `listener` after each change. Returns a function that stops listening. */
  listen(listener: Listener): () => void {
    this.#listeners.add(listener);
    return () => void this.#listeners.delete(listener);
  }

  /** Follows the store's changes. After any break in the watch, a compaction included, it lists everything again. */
  async #follow(signal: AbortSignal, opened: () => void, failed: (error: unknown) => void): Promise<void> {
    let isOpen = false;
    for (let failures = 0; !signal.aborted; failures++) {
      let isListing = true;
      try {
        for await (const changes of this.#store.watch(this.#prefix, signal)) {
          const keys = this.#apply(isListing ? [...this.#missingFrom(changes), ...changes] : changes);
          for (const listener of this.#listeners) listener(keys, isListing);
          if (!isListing) failures = 0;
          isListing = false;
          isOpen = true;
          opened();
        }
      } catch (error) {
        if (error instanceof RevisionWentBack) this.#reportError(error.message);
        else if (!isOpen) return failed(error);
        const isNews = !isListing && !signal.aborted;
        if (isNews) this.#warn(`The watch of the store broke, and the last list stands: ${messageOf(error)}`);
      }
      await pause(backoffMs(failures, LONGEST_RETRY_MS), signal);
    }
    if (!isOpen) failed(signal.reason);
  }

  #missingFrom(listing: readonly StoreChange[]): StoreChange[] {
    const listed = new Set(listing.map(({ key }) => key));
    const known = [CONFIG, ...[...this.#folders.values()].flatMap((folder) => [...folder.keys()])];
    return known.map((key) => ({ key: this.#prefix + key })).filter(({ key }) => !listed.has(key));
  }

  #apply(changes: readonly StoreChange[]): Set<string> {
    const keys = new Set<string>();
    for (const change of changes) {
      const key = change.key.slice(this.#prefix.length);
      const entry = change.value === undefined ? undefined : change;
      if (key === CONFIG) this.config = entry;
      else if (KNOWN_FOLDER.test(folderOf(key))) this.#set(key, entry);
      else continue;
      keys.add(key);
    }
    return keys;
  }

  #set(key: string, entry: StoreEntry | undefined): void {
    const name = folderOf(key);
    const folder = this.#folders.get(name) ?? new Map<string, MemberRecord>();
    if (entry) folder.set(key, this.#read(entry, name));
    else folder.delete(key);
    if (folder.size > 0) this.#folders.set(name, folder);
    else this.#folders.delete(name);
  }

  #read(entry: StoreEntry, folder: string): MemberRecord {
    const { revision } = entry;
    try {
      return { revision, value: entry.value, member: readMember(entry, folder !== folders.members) };
    } catch (error) {
      const damage = error as RpcError;
      this.#warn(`${damage.message}. Delete that key`);
      return { revision, damage };
    }
  }
}
