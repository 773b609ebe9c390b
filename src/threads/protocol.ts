import type { Limits } from "../common/limits.js";
import type { Metadata, Peer } from "../common/ref.js";
import type { HookName } from "../dispatch/endpoint.js";
import type { InboxMessage } from "../dispatch/inbox-message.js";
import type { BlockingPort } from "../pipes/blocking-port.js";
import type { ThreadPipeEnd } from "../pipes/thread.js";
import type { PeerIdentity } from "../transport/authenticator.js";
import type { PackedError } from "./errors.js";
import type { Ticket } from "./handles.js";

// An endpoint's thread, the guest, is a peer of its env's thread, the host: they speak the native dialect
// over a pipe. The inbox stays on the host, which passes each message on as an ask named "ask" or "send".
// The guest's own calls go to the host, which makes them. All else is one of the methods below. One that
// returns nothing is told: its argument is cloned, and no budget for values applies. The others are asked.

export interface GuestSetup {
  readonly moduleUrl: string;
  readonly self: Ticket;
  readonly limits: Limits;
  /** With incoming interceptors, the host decides what onError gets, and follows each handler's calls. */
  readonly isIntercepted: boolean;
  /** Whether no other thread could answer an ask to `context.self`: during onStart, and later. */
  readonly isAlone: { readonly atStart: boolean; readonly later: boolean };
  readonly pipe: ThreadPipeEnd;
  readonly answers: BlockingPort;
  readonly claims: Int32Array;
}

export interface EndpointTraits {
  readonly concurrency: number;
  readonly hooks: readonly HookName[];
}

export interface GuestMethods {
  /** Makes the endpoint, tells the host that it has `loaded`, and runs onStart. Gives what that threw. */
  start(data: unknown): Promise<Partial<PackedError>>;
  /** Who the messages that follow are from. */
  sender(sender: { readonly peer: Peer; readonly identity: PeerIdentity | undefined }): void;
  /** The guest keeps its copy of a connected peer, as the host does, so that the peer can key a WeakMap. */
  keepPeer(peer: Peer): void;
  dropPeer(id: string): void;
  /** A dial has shown that the ticket's ref leads to another Peer. */
  refMoved(move: { readonly ticket: number; readonly peer: Peer }): void;
  /** `peerId` is that of a kept peer. `thrownBy` is the request whose error the guest has kept. */
  hook(hook: { name: HookName; peerId?: string; thrownBy?: number } & Partial<PackedError>): Promise<void>;
  forgetError(request: number): void;
  ping(): Promise<void>;
  stopping(): void;
  /** Runs onStop. True if the thread then has nothing left to finish. */
  stop(): Promise<boolean>;
}

export type EnvCall = [method: string, ...parameters: unknown[]];

export interface BlockingAnswer {
  readonly value?: unknown;
  readonly ticket?: Ticket;
  readonly error?: PackedError;
}

/** What a thread has printed. */
export interface Output {
  readonly name: "stdout" | "stderr";
  readonly bytes: Uint8Array;
  /** The thread sleeps until the host answers on the blocking port. */
  readonly wantsAnswer: boolean;
}

export interface HostMethods {
  output(output: Output): void;
  /** Says that no more code can run for this request, so the host can drop its async context. */
  forgetScope(request: number): void;
  loaded(traits: EndpointTraits): void;
  detached(request: number): void;
  hookThrew(report: PackedError & { readonly isHeard: boolean }): Promise<void>;
  warning(text: string): void;
  stop(): void;
  giveBack(ticket: number): void;
  /** `env` and `envBlocking` call a method of the env. `envBlocking` answers on the blocking port. */
  env(call: EnvCall, message: InboxMessage): Promise<unknown>;
  envBlocking(call: EnvCall): Promise<void>;
}

/** The one metadata entry of a guest's own call, as JSON. `request` is the one whose handler made the call. */
export type RelayHeader = [
  ticket: number,
  request: number | null,
  waitForPeer: boolean,
  metadata: Metadata | null,
];
