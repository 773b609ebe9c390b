import { RpcError } from "../common/errors.js";
import type { Limits } from "../common/limits.js";
import { type SilenceRule, SilenceWatch } from "../common/silence.js";
import type { Connection } from "../dialects/connection.js";

const CHECKS = 10;
const PROBE_AFTER_CHECKS = 2;
/** How many of a timeout's 10 checks a peer may be silent for. The rest allows for a partial check and late timers. */
const DEAD_AFTER_CHECKS = 8;

type Rule = SilenceRule<Connection>;

/** Closes the connections whose peers are dead, unused or stuck. Each case is one kind of silence. */
export class Watchdog {
  readonly #watches: readonly SilenceWatch<Connection>[];

  constructor(limits: Pick<Limits, "livenessTimeoutMs" | "unusedTimeoutMs" | "connectionTimeoutMs">) {
    this.#watches = [
      dead(limits.livenessTimeoutMs),
      notReading(limits.livenessTimeoutMs),
      notFinishing(limits.connectionTimeoutMs),
      unused(limits.unusedTimeoutMs),
    ].map((rule) => new SilenceWatch(rule));
  }

  add(connection: Connection): void {
    for (const watch of this.#watches) watch.add(connection);
  }

  delete(connection: Connection): void {
    for (const watch of this.#watches) watch.delete(connection);
  }
}

/** The rule for a peer that sends nothing, even when probed. */
function dead(timeoutMs: number): Rule {
  const written = new WeakMap<Connection, number>();
  return {
    timeoutMs,
    checksPerTimeout: CHECKS,
    progress: ({ client }) => client.bytesRead,
    checked(connection, silentChecks) {
      const { client, peer } = connection;
      // Send a heartbeat unasked if we only read: a peer in the middle of a long frame cannot get a probe through.
      if (silentChecks === 0 && client.bytesWritten === written.get(connection)) connection.heartbeat();
      written.set(connection, client.bytesWritten);
      if (silentChecks === PROBE_AFTER_CHECKS) connection.probe();
      if (silentChecks < DEAD_AFTER_CHECKS) return;
      const text = `Peer ${peer.id} sent nothing within livenessTimeoutMs (${timeoutMs})`;
      client.close(new RpcError("PEER_UNRESPONSIVE", text));
    },
  };
}

/** The rule for a peer that reads nothing while more than `maxUnsentBytes` wait for it. */
function notReading(timeoutMs: number): Rule {
  return {
    timeoutMs,
    checksPerTimeout: CHECKS,
    progress: ({ client, transmitter }) =>
      transmitter.scheduler.waitingBytes > client.maxUnsentBytes ? transmitter.progress : undefined,
    checked({ client, peer }, silentChecks) {
      if (silentChecks < DEAD_AFTER_CHECKS) return;
      const text = `Peer ${peer.id} is not reading: more than ${client.maxUnsentBytes} bytes wait for it`;
      client.close(new RpcError("OVERLOADED", text));
    },
  };
}

/** The rule for a peer that has begun a message in fragments, and sends no more of them. */
function notFinishing(timeoutMs: number): Rule {
  return {
    timeoutMs,
    checksPerTimeout: CHECKS,
    progress: (connection) => connection.fragmentProgress,
    checked({ client, peer }, silentChecks) {
      if (silentChecks < CHECKS) return;
      const text = `Peer ${peer.id} left a message in fragments unfinished for connectionTimeoutMs (${timeoutMs})`;
      client.close(new RpcError("PROTOCOL_ERROR", text));
    },
  };
}

/** The rule for a connection on which neither side has anything to send. */
function unused(timeoutMs: number): Rule {
  return {
    timeoutMs,
    checksPerTimeout: CHECKS,
    // A pipe that the user handed in never counts as unused, since it could not be opened again.
    progress: (connection) =>
      connection.isInUse || !connection.client.pipe.remoteAddress ? undefined : connection.activity,
    checked(connection, silentChecks) {
      if (silentChecks < CHECKS) return;
      const text = `The connection was idle for unusedTimeoutMs (${timeoutMs})`;
      connection.closeUnused(new RpcError("CONNECTION_IDLE", text));
    },
  };
}
