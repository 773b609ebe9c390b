import { RpcError } from "../common/errors.js";
import { setImmediate } from "../common/event-loop.js";
import type { SilenceRule } from "../common/silence.js";
import type { TransportChannelHandler } from "./channel-handler.js";

/** @internal When a connection that awaits an answer is given up. */
export type IdleRule = SilenceRule<TransportChannelHandler>;

function closingAfter(
  timeoutMs: number,
  checksPerTimeout: number,
  lastLook: number,
  explain: (label: string) => RpcError,
): IdleRule {
  return {
    timeoutMs,
    checksPerTimeout,
    progress: (channel) => channel.trafficWhileWaiting,
    checked(channel, silentChecks) {
      if (silentChecks < lastLook) return;
      const traffic = channel.trafficWhileWaiting;
      // Check again after the next read: timers run first, so after our own stall the answer may be in the pipe.
      setImmediate(() => {
        if (channel.trafficWhileWaiting !== traffic) return;
        channel.close(channel.closeReason ?? explain(channel.pipe.label));
      });
    },
  };
}

/** @internal Closes a silent connection that awaits an answer, as Spark does. It fires at most a quarter late. */
export function idleRule(timeoutMs: number): IdleRule {
  return closingAfter(timeoutMs, 4, 4, (label) => {
    const limit = `connectionTimeoutMs (${timeoutMs})`;
    const text = `The connection with ${label} was quiet for ${limit} while requests were outstanding`;
    return new RpcError("CONNECTION_IDLE", text);
  });
}

/** @internal Closes a file download that gets no bytes for up to `timeoutMs`. A download has no pings to check it by. */
export function stalledRule(timeoutMs: number): IdleRule {
  return closingAfter(timeoutMs, 8, 7, (label) => {
    return new RpcError("PEER_UNRESPONSIVE", `${label} sent nothing within livenessTimeoutMs (${timeoutMs})`);
  });
}
