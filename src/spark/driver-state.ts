import { ByteReader } from "../common/bytes.js";
import { RpcError } from "../common/errors.js";
import { type Infer, JavaObject, readUtf } from "../java/index.js";
import type { ThreadStackTrace } from "./driver-messages.js";
import { withoutBrackets } from "./master-state.js";

/** Where an executor, or the "driver", serves its blocks: its own port, or a shuffle service's. */
export interface BlockLocation {
  readonly executorId: string;
  readonly host: string;
  readonly port: number;
}

/** The memory that one JVM has for cached blocks. */
export interface StorageMemory extends BlockLocation {
  readonly maxBytes: number;
  readonly freeBytes: number;
}

export interface ThreadTrace {
  readonly id: number;
  readonly name: string;
  /** A `java.lang.Thread.State`, such as "RUNNABLE". */
  readonly state: string;
  /** The innermost frame first. */
  readonly stack: readonly string[];
  /** The lock that it waits for. */
  readonly waitingFor: string | undefined;
  /** The id of the thread that holds that lock. */
  readonly blockedBy: number | undefined;
  readonly holding: readonly string[];
}

export function toBlockLocation(blockManagerId: unknown): BlockLocation {
  if (!(blockManagerId instanceof JavaObject && blockManagerId.className.endsWith(".BlockManagerId"))) {
    throw new RpcError("UNDECODABLE", "The driver's reply holds no BlockManagerId", { delivery: "handled" });
  }
  const reader = new ByteReader(blockManagerId.blockData);
  return { executorId: readUtf(reader), host: withoutBrackets(readUtf(reader)), port: reader.i32() };
}

export function toThreadTrace(thread: Infer<typeof ThreadStackTrace>): ThreadTrace {
  const { threadState, blockedByThreadId } = thread;
  return {
    id: Number(thread.threadId),
    name: thread.threadName,
    state: String(threadState instanceof JavaObject ? threadState.fields.name : threadState),
    // Spark 4 follows a frame with lines about its locks, which the other fields repeat.
    stack: thread.stackTrace.elems.map((frame) => frame.trim().replace(/\n.*/s, "")),
    waitingFor: thread.blockedByLock || undefined,
    blockedBy: blockedByThreadId === undefined ? undefined : Number(blockedByThreadId),
    holding: thread.holdingLocks,
  };
}
