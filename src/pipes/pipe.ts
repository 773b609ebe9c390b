import type { PeerCertificate } from "node:tls";
import type { RpcAddress } from "../common/address.js";
import type { RpcError } from "../common/errors.js";

// A pipe carries bytes both ways, in order. This folder holds the only code that opens a socket or
// touches a MessagePort. Everything above it sees the interfaces in this file.
//
// Whatever can be wrapped as a Duplex needs no new code. A new kind that carries whole messages is a
// MessageCarrier, like port.ts, joined in handed-in.ts. One with an address is a Listen and a Dial, like
// unix-listener.ts. A pipe never calls its reader from inside a write. Add a new kind to
// test/pipes/support.ts, and the same behaviour suite runs over it.

export interface PipeReader {
  /** The reader may keep the chunk, unless it `isLent`: then the next read writes over it. */
  data(chunk: Buffer, isLent?: boolean): void;
  /** Whether it would have to copy the next chunk, if that were lent. */
  readonly keepsChunks?: boolean;
  /** Nothing more will arrive. It is called once. */
  ended(reason: RpcError): void;
}

export interface Pipe {
  /** Names the other end in error messages. */
  readonly label: string;
  /** Absent for a pipe that the user handed in. */
  readonly remoteAddress: RpcAddress | undefined;
  /** The other end's TLS certificate, if it sent one and it was verified. */
  readonly certificate?: PeerCertificate | undefined;
  /** What was written and has not left this process yet. */
  readonly unsentBytes: number;
  /** True if a write is only a copy in memory, so that gathering small writes would gain nothing. */
  readonly hasCheapWrites?: boolean;
  /** Starts or resumes reading. `reader` takes the place of any earlier one. */
  read(reader: PipeReader): void;
  pause(): void;
  resume(): void;
  /** The caller leaves `bytes` unchanged until `done` is called. */
  write(bytes: Buffer, done?: (error?: Error | null) => void): void;
  /** Sends what `write` writes in one piece, where the pipe can. */
  together(write: () => void): void;
  /** Sends what is unsent, and closes this side. Reading goes on until the other side closes too. */
  end(): void;
  /** Closes both sides now, and drops what is unsent. */
  destroy(): void;
  closed(): Promise<void>;
  /** Lets the process exit while the pipe is open. */
  unref(): void;
}

/** A pipe that is being dialled or accepted. */
export interface OpeningPipe {
  readonly label: string;
  /** What it is waiting for, such as "TLS handshake". */
  readonly stage: string;
  /** Rejects with an RpcError that says what went wrong, but not with whom. */
  readonly pipe: Promise<Pipe>;
  cancel(): void;
}

export type Dial = (address: RpcAddress) => OpeningPipe;

export interface Listener {
  readonly address: RpcAddress;
  /** Names the socket among those of all machines, if no two listeners can have it at once. */
  socketId?(): string | undefined;
  /** Accepts no more at once, and resolves when the pipes that it has accepted have closed. */
  close(): Promise<void>;
}

export type Listen = (accept: (opening: OpeningPipe) => void) => Promise<Listener>;

export function alreadyOpen(pipe: Pipe): OpeningPipe {
  return { label: pipe.label, stage: "opening", pipe: Promise.resolve(pipe), cancel: () => pipe.destroy() };
}
