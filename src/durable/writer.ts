import { AsyncLocalStorage } from "node:async_hooks";
import { RpcError } from "../common/errors.js";
import { quote } from "../common/text.js";
import type { KeyState } from "./key-state.js";
import { MAX_COMMIT_BYTES, MAX_LOADED_BYTES, pastLimit } from "./limits.js";
import type { Writes } from "./writes.js";

/** What is written when a turn ends, and so is committed with it: a stored reply, or the end of an alarm. */
export interface Ending {
  /** If it throws, the turn has failed. */
  succeeded(reply: unknown): void;
  /** Called once the turn's own writes have been dropped. */
  failed?(thrown: unknown): void;
}

const turns = new AsyncLocalStorage<object>();
const UNTRACKED = {};

/** True for a bound async function too. False for an async generator, whose turn is over when it is called. */
export function isAsyncFunction(value: unknown): boolean {
  return typeof value === "function" && Reflect.get(value, Symbol.toStringTag) === "AsyncFunction";
}

/**
 * Says who may write a key: the factory, handler or hook whose turn it is.
 *
 * While an async handler waits, a timer may run too, and only the async context tells the two apart. Tracking that
 * context slows every promise on Node 20 and 22, so a turn is tracked only if it may be async.
 */
export class Writer {
  readonly state: KeyState;
  #turn: object | undefined;

  constructor(state: KeyState) {
    this.state = state;
  }

  /** Runs `action`, which may write until `endTurn`. */
  beginTurn(action: () => unknown, mayBeAsync: boolean): unknown {
    this.#turn = mayBeAsync ? {} : UNTRACKED;
    return mayBeAsync ? turns.run(this.#turn, action) : action();
  }

  endTurn(): void {
    this.#turn = undefined;
  }

  /** Throws unless the caller may write now, and these many bytes more are within the limits. */
  check(loadedBytes = 0, commitBytes = 0): void {
    const { state } = this;
    if (state.failure) {
      const text = `Key ${quote(state.key)} takes no more writes from this endpoint. ${state.failure.message}`;
      throw new RpcError("STORE_FAILED", text, { delivery: "unknown" });
    }
    if (this.#turn !== UNTRACKED && (!this.#turn || turns.getStore() !== this.#turn)) {
      const text = `Only the factory, a handler or a hook of key ${quote(state.key)} may write its storage`;
      throw new RpcError("INVALID_OPTION", `${text}. Have detached work or a timer send to context.self`);
    }
    if (loadedBytes > 0 && state.snapshot.bytes + loadedBytes > MAX_LOADED_BYTES) {
      throw pastLimit("The key's values and alarms", MAX_LOADED_BYTES, "Keep what grows in a map or a log");
    }
    if (state.openBytes + commitBytes > MAX_COMMIT_BYTES) {
      throw pastLimit("The handler's writes", MAX_COMMIT_BYTES, "Divide them among several messages");
    }
  }

  /** The writes of this turn, after `check`. */
  write(loadedBytes = 0, commitBytes = 0): Writes {
    this.check(loadedBytes, commitBytes);
    return this.state.write();
  }
}
