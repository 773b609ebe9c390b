import { mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { resolve } from "node:path";
import { RpcEnv } from "flintwire";
import { joinCluster } from "flintwire/cluster";
import { examplesIn } from "../../scripts/doc-examples.js";

const GUIDE = "docs/durable.md";
const FOLDER = "build/durable-guide";

/** The guide's query across keys. */
export const acrossKeys = readFileSync(GUIDE, "utf8").match(/^```sql\n(.*?)^```$/ms)[1];

/** Imports the guide's own code block of that name. */
export function fromGuide(name) {
  const path = resolve(FOLDER, name);
  mkdirSync(FOLDER, { recursive: true });
  writeFileSync(path, examplesIn(GUIDE).find(({ file }) => file === name).code);
  return import(path);
}

/** Has the guide's auction take a bid of 500 for "lot-7". */
export async function bidIn(store) {
  const { auction } = await fromGuide("auction.ts");
  const env = await RpcEnv.create({ port: 0 });
  try {
    const cluster = await joinCluster(env, { name: "shop", store, shards: 4 });
    const lot = (await cluster.setupDurableEndpoint("auction", auction)).forKey("lot-7");
    await lot.ask({ type: "open", endsAt: new Date(Date.now() + 3_600_000) });
    await lot.ask({ type: "bid", bid: { user: "ada", cents: 500 } });
  } finally {
    await env.shutdown();
  }
}
