import { formatAddress, parseEndpointUri } from "../../common/address.js";
import { clockMs } from "../../common/clock.js";
import { RpcError } from "../../common/errors.js";
import type { CommonFlags } from "../conf.js";
import { fields, print, printJson } from "../output.js";
import { endpointUri, withEnv } from "./with-env.js";

/** Every env that listens has this endpoint. */
const VERIFIER = "endpoint-verifier";
const ROUND_TRIPS = 3;

interface Report {
  readonly address: string;
  readonly reachable: boolean;
  /** "none", the mode that was accepted, or "required" or "refused" if there was no or a wrong secret. */
  readonly authentication?: string;
  readonly dialect?: string | undefined;
  readonly scala?: string | undefined;
  readonly roundTripMs?: number;
}

export async function ping(target: string, flags: CommonFlags, signal: AbortSignal): Promise<void> {
  const uri = endpointUri(target, VERIFIER);
  const address = formatAddress(parseEndpointUri(uri).address);
  await withEnv(flags, async (env, { auth }) => {
    // The first lookup pays for the handshakes, so it is not timed.
    await env.setupEndpointRef(uri, { signal }).catch((error: unknown) => {
      const code = error instanceof RpcError ? error.code : undefined;
      if (code === "CONNECT_FAILED") show({ address, reachable: false }, flags);
      if (code === "AUTH_FAILED") {
        show({ address, reachable: true, authentication: auth ? "refused" : "required" }, flags);
      }
      throw error;
    });
    let bestMs = Number.POSITIVE_INFINITY;
    for (let i = 0; i < ROUND_TRIPS; i++) {
      const startedAt = clockMs();
      await env.setupEndpointRef(uri, { signal });
      bestMs = Math.min(bestMs, clockMs() - startedAt);
    }
    const { dialect, scala } = env.stats().peers[0] ?? {};
    const roundTripMs = Number(bestMs.toFixed(3));
    show(
      { address, reachable: true, authentication: auth?.mode ?? "none", dialect, scala, roundTripMs },
      flags,
    );
  });
}

function show(report: Report, flags: CommonFlags): void {
  if (flags.json) printJson(report);
  else print(describe(report));
}

function describe(report: Report): string[] {
  return fields({
    Address: report.address,
    Reachable: report.reachable ? "yes" : "no",
    Authentication: report.authentication,
    Dialect: report.dialect,
    Scala: report.scala,
    "Round trip": report.roundTripMs === undefined ? undefined : `${report.roundTripMs} ms`,
  });
}
