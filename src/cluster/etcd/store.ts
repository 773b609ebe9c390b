import { RpcError } from "../../common/errors.js";
import { printable } from "../../common/text.js";
import { type ClusterStore, RevisionWentBack, type StoreChange, type StoreEntry } from "../store.js";
import { EtcdClient } from "./client.js";
import type { Answer } from "./endpoint.js";
import { checkEtcdOptions, type EtcdOptions } from "./options.js";

/** One entry as etcd's gateway gives it, with its key and value in base64. */
interface KeyValue {
  readonly key: string;
  readonly value?: string;
  readonly create_revision?: string;
}

interface RangeAnswer extends Answer {
  readonly kvs?: readonly KeyValue[];
  readonly more?: boolean;
}

interface TxnAnswer extends Answer {
  readonly succeeded?: boolean;
  readonly responses: readonly [{ readonly response_range: { readonly kvs: readonly [KeyValue] } }];
}

interface WatchAnswer extends Answer {
  readonly events?: readonly { readonly type?: "PUT" | "DELETE"; readonly kv: KeyValue }[];
  readonly canceled?: boolean;
  readonly cancel_reason?: string;
}

/** How many keys to list in one request. Up to etcd 3.4.16, the gateway refuses an answer of over 4 MiB. */
const KEYS_PER_PAGE = 2000;

/**
 * A store in etcd 3.4 or later, through its JSON gateway. It connects when it is first used.
 *
 * @example
 * const store = etcdStore({ endpoints: ["http://127.0.0.1:2379"] });
 */
export function etcdStore(options: EtcdOptions): ClusterStore {
  checkEtcdOptions(options);
  return new EtcdStore(new EtcdClient(options));
}

class EtcdStore implements ClusterStore {
  readonly #client: EtcdClient;
  /** The highest revision that a watch has shown. */
  #revision = 0n;

  constructor(client: EtcdClient) {
    this.#client = client;
  }

  async grantLease(ttlMs: number): Promise<string> {
    const body = { TTL: Math.ceil(ttlMs / 1000) };
    return (await this.#client.call<Answer & { ID: string }>("lease/grant", body)).ID;
  }

  /** Returns false if the lease has ended, which etcd shows by a renewal with no time to live, not by an error. */
  async renewLease(ID: string): Promise<boolean> {
    return Number((await this.#client.call<Answer & { TTL?: string }>("lease/keepalive", { ID })).TTL) > 0;
  }

  async revokeLease(ID: string): Promise<void> {
    await this.#client.call("lease/revoke", { ID }).catch((error: Error) => {
      if (!error.message.endsWith("lease not found")) throw error;
    });
  }

  async create(name: string, value: string, lease?: string): Promise<StoreEntry> {
    const key = toBase64(name);
    const { succeeded, header, responses } = await this.#client.call<TxnAnswer>("kv/txn", {
      compare: [createdAt(key, 0n)],
      success: [{ request_put: { key, value: toBase64(value), lease } }],
      failure: [{ request_range: { key } }],
    });
    if (!succeeded) return entryOf(responses[0].response_range.kvs[0]);
    return { key: name, value, revision: BigInt(header.revision ?? 0) };
  }

  async delete(name: string, revision: bigint): Promise<void> {
    const key = toBase64(name);
    await this.#client.call("kv/txn", {
      compare: [createdAt(key, revision)],
      success: [{ request_delete_range: { key } }],
    });
  }

  async *watch(prefix: string, signal: AbortSignal): AsyncGenerator<readonly StoreChange[]> {
    const range = { key: toBase64(prefix), range_end: endOf(prefix) };
    const shown = this.#revision;
    const { entries, revision } = await this.#list(range);
    // A lower revision means that etcd lost writes: a listing is linearizable, so a lagging server cannot cause it.
    const wentBack = revision < shown && shown === this.#revision;
    if (wentBack || revision > this.#revision) this.#revision = revision;
    if (wentBack) throw new RevisionWentBack(shown, revision);
    yield entries;
    const body = { create_request: { ...range, start_revision: String(revision + 1n) } };
    for await (const answer of this.#client.stream<WatchAnswer>("watch", body, signal)) {
      if (answer.canceled) {
        const reason = answer.cancel_reason ?? "its history was compacted";
        throw new RpcError("REQUEST_FAILED", `etcd cancelled the watch: ${printable(reason)}`);
      }
      if (!answer.events) continue;
      const latest = BigInt(answer.header.revision ?? 0);
      if (latest > this.#revision) this.#revision = latest;
      yield answer.events.map(({ type, kv }) =>
        type === "DELETE" ? { key: fromBase64(kv.key) } : entryOf(kv),
      );
    }
  }

  /** Lists a range in pages. Every page is read at the revision of the first, so that they are consistent. */
  async #list(range: { readonly key: string }): Promise<{ entries: StoreEntry[]; revision: bigint }> {
    const entries: StoreEntry[] = [];
    let { key } = range;
    let revision: string | undefined;
    for (;;) {
      const request = { ...range, key, revision, limit: KEYS_PER_PAGE };
      const { header, kvs = [], more } = await this.#client.call<RangeAnswer>("kv/range", request);
      const last = kvs.at(-1);
      revision ??= header.revision ?? "0";
      entries.push(...kvs.map(entryOf));
      if (!more || !last) return { entries, revision: BigInt(revision) };
      key = Buffer.concat([Buffer.from(last.key, "base64"), Buffer.of(0)]).toString("base64");
    }
  }
}

/** The condition that a key was created at `revision`. A key that does not exist counts as created at 0. */
function createdAt(key: string, revision: bigint): object {
  return { key, target: "CREATE", result: "EQUAL", create_revision: String(revision) };
}

function entryOf({ key, value = "", create_revision = "0" }: KeyValue): StoreEntry {
  return { key: fromBase64(key), value: fromBase64(value), revision: BigInt(create_revision) };
}

/** The first key past all those that begin with `prefix`. No byte of UTF-8 is 0xff, so this cannot carry. */
function endOf(prefix: string): string {
  const bytes = Buffer.from(prefix);
  bytes[bytes.length - 1] = (bytes.at(-1) ?? 0) + 1;
  return bytes.toString("base64");
}

function toBase64(text: string): string {
  return Buffer.from(text).toString("base64");
}

function fromBase64(text: string): string {
  return Buffer.from(text, "base64").toString();
}
