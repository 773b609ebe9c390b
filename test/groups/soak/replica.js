// Writes each call's id to its journal at once, so that the record outlives a SIGKILL.
import { once } from "node:events";
import { openSync, writeSync } from "node:fs";
import { setImmediate } from "node:timers/promises";
import { RpcEnv } from "flintwire";
import { readSpelling, spelling } from "./streams.js";

process.once("disconnect", () => process.exit(1));
const [{ port, journal }] = await once(process, "message");
const file = openSync(journal, "w");
const env = await RpcEnv.create({ port });

async function work({ id, upload, wantsDownload }) {
  writeSync(file, new Uint32Array([id]));
  if (upload) await readSpelling(upload, `upload ${id}`);
  // A stop then finds some calls running and others queued.
  await setImmediate();
  return { pid: process.pid, download: wantsDownload && spelling(`download ${id}`) };
}

env.setupEndpoint("work", {
  concurrency: 16,
  receiveAndReply: work,
  receive: work,
  // A send has no caller to tell that its stream broke.
  onError(error) {
    console.error(error);
    process.exitCode = 1;
  },
});
process.once("SIGTERM", () => env.shutdown());
process.channel.unref();
process.send(env.address.port);
