import { AsyncLocalStorage } from "node:async_hooks";
import { RpcError } from "../common/errors.js";
import { quote } from "../common/text.js";
import type { KeyState } from "./key-state.js";
import { MAX_COMMIT_BYTES, MAX_LOADED_BYTES, pastLimit } from "./limits.js";
import type { Writes } from "./writes.js";

/** What is written as a handler ends, and so is committed with its writes: a stored reply, or an alarm's end. */
export interface Ending {
  /** Called with the handler's reply. If this throws, the handler counts as failed. */
  succeeded(reply: unknown): void;
  /** Called if the handler has failed, once its own writes have been dropped. */
  failed?(thrown: unknown): void;
}

const turns = new AsyncLocalStorage<object>();
const UNTRACKED = {};

/** Whether a value is an async function, bound or not. False for an async generator, whose call returns at once. */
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

  /** Runs `check`, and returns the running handler's writes to add to. */
  write(loadedBytes = 0, commitBytes = 0): Writes {
    this.check(loadedBytes, commitBytes);
    return this.state.write();
  }
}
