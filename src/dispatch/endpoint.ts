import type { Peer } from "../common/ref.js";
import type { Backlog } from "./backlog.js";
import type { HandlerContext, RunContext } from "./context.js";
import type { InboxMessage } from "./inbox-message.js";

export const NETWORK_HOOKS = ["onConnected", "onDisconnected", "onNetworkError"] as const;
export const HOOKS = ["onStart", "onStop", "onError", ...NETWORK_HOOKS] as const;

export type HookName = (typeof HOOKS)[number];

/** One call of a hook. */
export interface Hook {
  readonly name: HookName;
  readonly peer?: Peer | undefined;
  /** What was thrown, or why a connection ended. */
  readonly error?: unknown;
  /** For onError: the message whose handler failed. */
  readonly message?: InboxMessage | undefined;
}

/** What an inbox runs: the user's object, that object inside interceptors, or the threads that hold it. */
export interface Endpoint {
  /** How many handlers may run at once. The inbox reads this once, after onStart. */
  readonly concurrency: number;
  /**
   * Why the start failed, for an endpoint that reports that itself and does not throw. The inbox reads this after
   * onStart. After an RpcError the endpoint is still given its messages, because it may recover.
   */
  readonly startError?: unknown;
  has(hook: HookName): boolean;
  /** `handle` and `runHook` may return a promise, or a DetachedReply. */
  handle(kind: "ask" | "send", content: unknown, context: HandlerContext, message: InboxMessage): unknown;
  runHook(hook: Hook, context: RunContext): unknown;
  /** Called before each turn while messages wait. If this process has lost the key, it takes them out of the inbox. */
  checkFence?(): void;
  /** Called when messages wait for a running handler, so that the endpoint can prepare them. They stay in the inbox. */
  prefetch?(backlog: Backlog): void;
}
