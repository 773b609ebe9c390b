import type { MessagePort } from "node:worker_threads";
import type { RpcAddress } from "../../common/address.js";
import type { Delivery, RpcErrorCode } from "../../common/errors.js";
import type { AskOptions, Metadata, Peer } from "../../common/ref.js";
import type { Hooks } from "../endpoint.js";
import type { Limits } from "../options.js";

// What passes between the host, which is the env's own thread, and a guest, which runs an endpoint.

/** What a guest is born with. */
export interface GuestSetup {
  readonly moduleUrl: string;
  readonly limits: Limits;
  /** Whether each call must say which run made it. */
  readonly tracksRuns: boolean;
  /** A guest that must have an answer at once sleeps on the flag, and then finds it on the port. */
  readonly answerFlag: Int32Array;
  readonly answerPort: MessagePort;
}

/** Peers, routes and Java objects stay on the host, which lends a guest a number for each. */
export interface PeerLoan extends Peer {
  readonly loan: number;
  readonly isConnected: boolean;
}

export interface RefHandle {
  readonly kind: "ref";
  readonly loan: number;
  readonly name: string;
  readonly address: RpcAddress | undefined;
  /** From the host only. */
  readonly peer?: PeerLoan;
}

export interface JavaHandle {
  readonly kind: "java";
  readonly loan: number;
  /** From the host only. */
  readonly head?: { readonly className: string; readonly blockData: Uint8Array };
}

export type Attachment =
  | RefHandle
  | JavaHandle
  | { readonly kind: "stream"; readonly id: number }
  | { readonly kind: "binary"; readonly type: string; readonly memory: ArrayBuffer }
  | { readonly kind: "shared"; readonly memory: SharedArrayBuffer };

/** A value as a native payload, with what travels beside it. */
export interface Packet {
  readonly bytes: Uint8Array;
  readonly attachments: readonly Attachment[] | undefined;
  /** The memory that moves with it. */
  readonly transfer: ArrayBuffer[];
  /** The fields of its Java objects. They come apart because they may form cycles. */
  javaContents?: Packet;
}

/** The packet is what was thrown or, if that was one of our own errors, its cause. */
export interface Failure extends Packet {
  readonly failed:
    | true
    | { readonly code: RpcErrorCode; readonly message: string; readonly delivery: Delivery };
}

export type Outcome = Packet | Failure;

export type HookName = Exclude<keyof Hooks, "concurrency">;
export type Side = "receive" | "receiveAndReply";

export interface EndpointTraits {
  readonly concurrency: number;
  readonly hooks: readonly HookName[];
}

export interface Envelope {
  readonly side: Side;
  readonly sender: PeerLoan;
  readonly metadata: Metadata;
  readonly identity: Packet | undefined;
  /** Whether the endpoint can run nothing else meanwhile. */
  readonly isAlone: boolean;
}

export interface HookCall {
  readonly hook: HookName;
  readonly isAlone: boolean;
  readonly peer: PeerLoan | undefined;
  /** For onError: the run whose error the guest has kept. */
  readonly thrownBy: number | undefined;
}

export interface StreamNotices {
  streamCredit(id: number, bytes: number): void;
  streamCancelled(id: number): void;
  streamItem(id: number, item: Packet): void;
  streamEnded(id: number, failure: Failure | undefined): void;
}

export interface ToGuest extends StreamNotices {
  load(self: Packet, data: Packet): void;
  handle(run: number, envelope: Envelope, message: Packet): void;
  runHook(run: number, call: HookCall, error: Failure | undefined): void;
  /** No onError will come for what the run threw. */
  forgetError(run: number): void;
  abort(run: number, reason: Failure): void;
  /** An ask's answer also says who its route led to, which a dial may have changed. */
  answer(call: number, outcome: Outcome, target: RefHandle | undefined): void;
  peerChanged(peer: PeerLoan): void;
  stopping(reason: Failure): void;
  exit(): void;
}

export type EnvCall = "setupEndpointRef" | "openChannel" | "stop" | "shutdown" | "drained";
export type BlockingEnvCall = "endpointRef" | "setupIsolatedEndpoint" | "stats" | "fileServer";

export interface CallNotices {
  ask(call: number, target: RefHandle, options: AskOptions, message: Packet, run: number | undefined): void;
  send(target: RefHandle, metadata: Metadata | undefined, message: Packet, run: number | undefined): void;
  callEnv(call: number, method: EnvCall, parameters: Packet): void;
  callEnvBlocking(method: BlockingEnvCall, parameters: Packet): void;
  cancel(call: number): void;
  giveBack(loan: number, times: number): void;
}

export interface ToHost extends StreamNotices, CallNotices {
  loaded(traits: EndpointTraits): void;
  loadFailed(failure: Failure): void;
  detached(run: number): void;
  ended(run: number, outcome: Outcome | undefined): void;
  stop(): void;
}
