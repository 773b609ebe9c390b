import { randomBytes } from "node:crypto";
import { mkdtemp, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import type * as Flintwire from "flintwire";
import { onTestFinished } from "vitest";
import { load, RELEASE, TODAY } from "./packages.js";

type Library = typeof Flintwire;
type Options = Flintwire.RpcEnvOptions;

const release: Library = await load(RELEASE);
const today: Library = await load(TODAY);

export const DIRECTIONS = [
  { direction: "the release calls today's code", calling: release, serving: today },
  { direction: "today's code calls the release", calling: today, serving: release },
];

/** Each direction in each dialect. The server is left to follow its client's choice. */
export const PAIRINGS = DIRECTIONS.flatMap((each) =>
  (["native", "spark"] as const).map((dialect) => ({ ...each, dialect })),
);

export interface Pairing {
  readonly calling: Library;
  readonly serving: Library;
  readonly dialect?: "native" | "spark";
}

export async function createEnv(library: Library, options: Options) {
  const env = await library.RpcEnv.create(options);
  onTestFinished(async () => void (await env.shutdown({ timeoutMs: 200 })));
  return env;
}

/** A server of one version with `endpoint`, a client of the other, and the client's ref to it. */
export async function connect(
  { calling, serving, dialect = "native" }: Pairing,
  endpoint: object,
  options: { server?: Options; client?: Options } = {},
) {
  const server = await createEnv(serving, { port: 0, ...options.server });
  const client = await createEnv(calling, { ...(dialect === "spark" && { dialect }), ...options.client });
  const ref = await client.setupEndpointRef(server.setupEndpoint("it", endpoint).uri);
  // Versions that fail to agree would otherwise pass in Spark's dialect unnoticed.
  const spoken = client.stats().peers[0]?.dialect;
  if (spoken !== dialect) throw new Error(`The connection speaks ${spoken}, not ${dialect}`);
  return { server, client, ref };
}

/** A file of several frames and cipher records, which goes when the test ends. */
export async function randomFile() {
  const folder = await mkdtemp(join(tmpdir(), "flintwire-released-"));
  onTestFinished(() => rm(folder, { recursive: true }));
  const [path, bytes] = [join(folder, "data.bin"), randomBytes(1_500_000)];
  await writeFile(path, bytes);
  return { folder, path, bytes };
}
