import { erlangEcho, nodeEcho, type Scenario, sparkEcho } from "../harness/echo.js";
import { fastestPeer, pairedRatioOf } from "../harness/figures.js";
import { atLeast, type Entrants, type Measure, type Run, type Workload } from "../harness/run.js";

/** These make so few calls that V8 takes longer than the usual warm-up to compile them. */
const SLOW_PEERS = ["grpc", "moleculer", "capnweb"] as const;
const EXTRA_WARM_UP_ROUNDS = 5;

export function fastPeers(run: Run, scenario: Scenario): Entrants {
  const setup = { binary: scenario.kind === "binary", oneInFlight: scenario.inFlight === 1 };
  return {
    protomux: () => nodeEcho(run, "protomux", scenario, setup),
    // Two Erlang nodes share one connection, however many clients there are.
    ...(scenario.clients === undefined && { erlang: () => erlangEcho(run, scenario) }),
    spark: () => sparkEcho(run, scenario),
  };
}

export function allPeers(run: Run, scenario: Scenario): Entrants {
  const entrants = fastPeers(run, scenario);
  for (const peer of SLOW_PEERS) {
    entrants[peer] = async (): Promise<Measure> => {
      const measure = await nodeEcho(run, peer, scenario, { binary: scenario.kind === "binary" });
      await measure(run.settings.seconds * EXTRA_WARM_UP_ROUNDS);
      return measure;
    };
  }
  return entrants;
}

function besidePeers(name: string, title: string, scenario: Scenario): Workload {
  return {
    name,
    title,
    measure: (run) =>
      run.compare({
        flintwire: () => nodeEcho(run, "flintwire", scenario),
        "flintwire-async": () => nodeEcho(run, "flintwire", scenario, { asyncHandler: true }),
        "flintwire-spark": () => nodeEcho(run, "flintwire", scenario, { env: { dialect: "spark" } }),
        ...allPeers(run, scenario),
      }),
    targets(rows) {
      const peer = fastestPeer(rows);
      return [atLeast(1, `flintwire / fastest peer (${peer})`, pairedRatioOf(rows, "flintwire", peer))];
    },
  };
}

export const CLIENTS: Scenario = { kind: "string", inFlight: 4, clients: 64 };
export const BINARY: Scenario = { kind: "binary", inFlight: 4 };
export const SENDS: Scenario = { kind: "send", inFlight: 4 };
export const OBJECT: Scenario = { kind: "object", inFlight: 256 };

export const peers: Workload[] = [
  besidePeers("object", "7-field object, 256 in flight", OBJECT),
  besidePeers("clients", "64 clients, 4 in flight each", CLIENTS),
  besidePeers("binary", "1 MiB each way, 4 in flight", BINARY),
  besidePeers("sends", "one-way sends", SENDS),
];
