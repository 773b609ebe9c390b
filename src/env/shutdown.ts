import { clockMs } from "../common/clock.js";
import type { RpcError } from "../common/errors.js";
import { finishesWithin } from "../common/waiting.js";
import type { Parts } from "./parts.js";

/** How long a shutdown waits for a peer to begin reading a stream, or to answer a routed send. */
const GRACE_MS = 2000;

/** What a shutdown had to leave undone. All is zero if it finished in time. */
export interface ShutdownReport {
  readonly timedOut: boolean;
  /** Handlers that were still running. Their signals have fired, and their askers were told. */
  readonly unfinishedHandlers: number;
  /** Messages that were still in an inbox, or not wholly written. Each is a failed ask or a dead letter. */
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
  const unrouted = parts.routing.close(reason);
  parts.groups.close(reason);
  isolated.terminate(reason);
  downloads.close(reason);
  let unsent = outboxes.close(reason);
  for (const { transmitter } of parts.peers.connections) unsent += transmitter.unwrittenMessages;
  await Promise.all([parts.loopback.close(reason), network.close(reason)]);
  await events.lettersDelivered;
  direct.clock.deadlines.close();
  keepAlive.close();
  const { abandonedKeys } = dispatcher;
  return {
    timedOut: timedOut || abandonedKeys > 0 || unrouted > 0,
    abandonedKeys,
    unfinishedHandlers: running,
    droppedMessages: queued + unrouted + unsent,
  };
}

async function drain(
  { dispatcher, groups, routing, outboxes, peers, network }: Parts,
  reason: RpcError,
  timeoutMs: number,
): Promise<void> {
  const dueAt = clockMs() + timeoutMs;
  const graceMs = Math.min(GRACE_MS, timeoutMs / 4);
  for (const connection of peers.connections) connection.announceDrain();
  // A handler that never ends must leave time for the other endpoints' onStop, and for what those send.
  await dispatcher.drain(timeoutMs / 2);
  // A key that gets no owner must leave time for the goodbyes.
  await routing.flush(reason, (dueAt - clockMs()) / 2, graceMs);
  groups.close(reason);
  outboxes.failAsks(reason);
  await outboxes.flushed();
  await Promise.all([...peers.connections].map((connection) => connection.whenQuiet(graceMs)));
  await outboxes.flushed();
  outboxes.close(reason);
  routing.handOver();
  await network.end(reason);
}
