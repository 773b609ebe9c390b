import type { RpcError } from "../common/errors.js";
import { familyPrefix } from "../common/family-name.js";
import { checkOption } from "../common/options.js";
import type { Extension, KeyRef, RpcEnv } from "../index.js";
import { folders, keyRule, shardAt } from "./format.js";
import { KeyCaller } from "./key-caller.js";
import { shardOf } from "./placement.js";
import { ShardRoute } from "./shard-route.js";
import type { View } from "./view.js";

/** A handle on the endpoints of all keys, each with protocol `P`. It cannot travel in a message: send the key. */
export interface KeyedRef<P = unknown> {
  readonly name: string;
  /**
   * The endpoint of one key, wherever that is now or later. Its calls wait while the key has no owner. A retry
   * reads the message again, so leave it unchanged once it is given.
   *
   * @throws INVALID_OPTION unless the key is well-formed text of 1 to 512 bytes.
   */
  forKey(key: string): KeyRef<P>;
}

/** @internal */
export interface RouterSetup {
  readonly name: string;
  /** The name of the endpoints' family at their hosts. */
  readonly family: string;
  readonly shards: number;
  readonly env: RpcEnv;
  readonly extension: Extension;
  readonly view: View;
}

const MAX_HELD_CALLS = 250_000;

/** @internal Finds the owners of one keyed endpoint's keys in the view. No call touches the store. */
export class KeyRouter implements KeyedRef {
  readonly name: string;
  readonly #setup: RouterSetup;
  readonly #prefix: string;
  readonly #folder: string;
  readonly #routes = new Map<number, ShardRoute>();
  readonly #room = { left: MAX_HELD_CALLS };
  readonly #stopListening: () => void;
  #closeReason: RpcError | undefined;

  constructor(setup: RouterSetup) {
    const { name, view } = setup;
    this.name = name;
    this.#setup = setup;
    this.#prefix = familyPrefix(setup.family);
    this.#folder = folders.shards(name);
    this.#stopListening = view.listen((keys) => {
      for (const key of keys) {
        const shard = shardAt(key, this.#folder);
        if (shard !== undefined) this.#routes.get(shard)?.update(view.get(key));
      }
    });
  }

  /** The calls that wait for an owner. */
  get waiting(): number {
    return MAX_HELD_CALLS - this.#room.left;
  }

  forKey(key: string): KeyRef {
    checkOption("key", key, keyRule);
    const { env, extension, shards } = this.#setup;
    const shard = shardOf(key, shards);
    return new KeyCaller(env, extension, this.#routes.get(shard) ?? this.#open(shard), this.#prefix + key);
  }

  close(reason: RpcError): void {
    this.#closeReason = reason;
    this.#stopListening();
    for (const route of this.#routes.values()) route.close(reason);
  }

  #open(shard: number): ShardRoute {
    const route = new ShardRoute(this.#setup.env, `shard ${shard} of "${this.name}"`, this.#room);
    if (this.#closeReason) route.close(this.#closeReason);
    else route.update(this.#setup.view.get(this.#folder + shard));
    this.#routes.set(shard, route);
    return route;
  }
}
