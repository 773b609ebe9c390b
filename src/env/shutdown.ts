import type { RpcError } from "../common/errors.js";
import { finishesWithin } from "../common/waiting.js";
import type { Parts } from "./parts.js";

/** How long a stream that has just been sent may keep a shutdown waiting for its first read. */
const FIRST_READ_GRACE_MS = 2000;

/** What a shutdown had to leave undone. All is zero if it finished in time. */
export interface ShutdownReport {
  readonly timedOut: boolean;
  /** Handlers that were still running. Their signals have fired, and their askers were told. */
  readonly unfinishedHandlers: number;
  /** Messages that were still in an inbox or an outbox. Each is a failed ask or a dead letter. */
  readonly droppedMessages: number;
  /** Keys that were given up before their `onStop` had ended. What only that hook saves may be lost. */
  readonly abandonedKeys: number;
}

/** @internal Drains for up to `timeoutMs`, and then closes whatever is left. */
export async function shutDown(parts: Parts, reason: RpcError, timeoutMs: number): Promise<ShutdownReport> {
  const { keepAlive, network, dispatcher, isolated, downloads, outboxes, events, direct } = parts;
  keepAlive.hold();
  network.stopListening();
  const timedOut = !(await finishesWithin(timeoutMs, drain(parts, reason, timeoutMs)));
  const { queued, running } = dispatcher.close(reason);
  parts.groups.close(reason);
  isolated.terminate(reason);
  downloads.close(reason);
  const unsent = outboxes.close(reason);
  await network.close(reason);
  await events.lettersDelivered;
  direct.deadlines.close();
  keepAlive.close();
  const { abandonedKeys } = dispatcher;
  return {
    timedOut: timedOut || abandonedKeys > 0,
    abandonedKeys,
    unfinishedHandlers: running,
    droppedMessages: queued + unsent,
  };
}

async function drain(
  { dispatcher, groups, outboxes, peers, network }: Parts,
  reason: RpcError,
  timeoutMs: number,
): Promise<void> {
  for (const connection of peers.connections) connection.announceDrain();
  // A handler that never ends must leave time for the other endpoints' onStop, and for what those send.
  await dispatcher.drain(timeoutMs / 2);
  await groups.flush(reason);
  outboxes.failAsks(reason);
  await outboxes.flushed();
  const graceMs = Math.min(FIRST_READ_GRACE_MS, timeoutMs / 4);
  await Promise.all([...peers.connections].map((connection) => connection.whenQuiet(graceMs)));
  await outboxes.flushed();
  outboxes.close(reason);
  await network.end(reason);
}
