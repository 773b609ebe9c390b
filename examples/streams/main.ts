// Uploads a log as a stream, reads search results as a stream, and fetches the log back as a file.

import { createHash } from "node:crypto";
import { mkdtemp, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { RpcEnv } from "flintwire";
import { type Archive, archive } from "./archive.js";

const PAGES = 200;
const LINES_PER_PAGE = 1000;

/** Made only as fast as the archive writes it, so it is never in memory as a whole. */
async function* accessLog(): AsyncIterable<string> {
  for (let page = 0; page < PAGES; page++) {
    const ids = Array.from({ length: LINES_PER_PAGE }, (_, line) => page * LINES_PER_PAGE + line + 1);
    yield ids.map((id) => `GET /orders/${id} status=${id % 97 === 0 ? 500 : 200}\n`).join("");
  }
}

async function checksum(pieces: AsyncIterable<string | Uint8Array>): Promise<string> {
  const hash = createHash("sha256");
  for await (const piece of pieces) hash.update(piece);
  return hash.digest("hex");
}

const folder = await mkdtemp(join(tmpdir(), "flintwire-archive-"));
const server = await RpcEnv.create({ port: 0 });
const client = await RpcEnv.create();
try {
  const { uri } = server.setupEndpoint("archive", archive(server, folder));
  const logs = await client.setupEndpointRef<Archive>(uri);

  const fileUri = await logs.ask({ type: "store", name: "access.log", content: accessLog() });
  console.log(`Stored ${PAGES * LINES_PER_PAGE} lines at ${fileUri}`);

  let shown = 0;
  for await (const match of await logs.ask({ type: "search", name: "access.log", text: "status=500" })) {
    console.log(`Line ${match.lineNumber}: ${match.line}`);
    if (++shown === 3) break;
  }

  const download = await client.openChannel(fileUri);
  const isIntact = (await checksum(download)) === (await checksum(accessLog()));
  console.log(`Fetched ${download.byteCount} bytes: the checksum ${isIntact ? "matches" : "differs"}`);
} finally {
  await client.shutdown();
  await server.shutdown();
  await rm(folder, { recursive: true });
}
