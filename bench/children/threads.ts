import { setTimeout } from "node:timers/promises";
import { defineEndpoint, type Ref, RpcEnv } from "flintwire";
import { HOST } from "../contestants/contestant.js";
import type { Figures } from "../harness/figures.js";
import type burner from "./burner.js";
import { timeCalls } from "./load.js";

const IN_FLIGHT = 8;
/** Pings without a pause would take a core from the threads. */
const PING_PAUSE_MS = 5;

export async function serve(threads: number): Promise<number> {
  const env = await RpcEnv.create({ port: 0 });
  env.setupIsolatedEndpoint("burner", new URL("burner.js", import.meta.url), { threads });
  env.setupEndpoint("echo", defineEndpoint({ receiveAndReply: (message: unknown) => message }));
  return env.address.port;
}

let refs: { burner: Ref<ReturnType<typeof burner>>; echo: Ref };

export async function connect(port: number): Promise<void> {
  const env = await RpcEnv.create();
  refs = {
    burner: await env.setupEndpointRef(`spark://burner@${HOST}:${port}`),
    echo: await env.setupEndpointRef(`spark://echo@${HOST}:${port}`),
  };
}

/** The rate of burning asks, and the latency of pings to another endpoint meanwhile. */
export async function drive(steps: number, expected: number, seconds: number): Promise<Figures> {
  const start = performance.now();
  let calls = 0;
  async function lane(): Promise<void> {
    for (; performance.now() - start < seconds * 1000; calls++) {
      if ((await refs.burner.ask({ type: "burn", steps })) !== expected) throw new Error("A wrong result");
    }
  }
  async function ping(): Promise<void> {
    if ((await refs.echo.ask("ping")) !== "ping") throw new Error("A ping got the wrong reply");
  }
  const pinging = timeCalls(ping, seconds, () => setTimeout(PING_PAUSE_MS));
  const [latency] = await Promise.all([pinging, ...Array.from({ length: IN_FLIGHT }, lane)]);
  return { perSecond: (calls * 1000) / (performance.now() - start), ...latency };
}
