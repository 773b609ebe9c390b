import type { RpcEnvOptions } from "flintwire";
import type { Messages } from "./messages.js";

export const HOST = "127.0.0.1";

/** The modules of this folder that are a {@link Contestant}. */
export type ContestantName = "flintwire" | "keyed" | "bare" | "protomux" | "grpc" | "moleculer" | "capnweb";

/** How a suite varies a contestant. Empty means default options. */
export interface Setup {
  /** The load is large binary messages, for which a peer's docs may advise other settings. */
  readonly binary?: boolean;
  /** Each call waits for the one before, so a peer should not hold it back for a batch. */
  readonly oneInFlight?: boolean;
  /** A Unix socket for flintwire to use, in place of a port. */
  readonly path?: string;
  /** flintwire's handler is an async function. */
  readonly asyncHandler?: boolean;
  /** The URL of the entry point of another build of flintwire, to use in place of this checkout's. */
  readonly build?: string;
  readonly env?: RpcEnvOptions;
  /** Spreads the asks over this many endpoints. */
  readonly endpoints?: number;
  /** Asks those endpoints through a group, and not in turn: any member, or the member of each of 1,000 keys. */
  readonly group?: "any" | "keys";
  /** Every ask has the same signal, as a program's shutdown signal would be. */
  readonly signal?: boolean;
  /** "idle" installs the hooks that no ask fires; "interceptor" one that passes every call on. */
  readonly hooks?: "idle" | "interceptor";
}

export interface Connection {
  readonly echo: { readonly [K in keyof Messages]: (message: Messages[K]) => PromiseLike<Messages[K]> };
  /** Sends without a reply. A promise means: wait for it before sending more. */
  send(text: string): Promise<unknown> | undefined;
  /** How many sends the server has handled. */
  received(): PromiseLike<number>;
}

export interface Contestant {
  /** Listens on loopback, and returns the port. */
  serve(setup: Setup): Promise<number>;
  connect(port: number, setup: Setup): Promise<Connection>;
}
