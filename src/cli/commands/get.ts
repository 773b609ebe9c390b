import { createWriteStream, existsSync, statSync } from "node:fs";
import { rename, rm } from "node:fs/promises";
import { basename, dirname, join, resolve } from "node:path";
import { pipeline } from "node:stream/promises";
import { quote } from "../../common/text.js";
import type { CommonFlags } from "../conf.js";
import { CommandError, EXIT } from "../exit.js";
import { formatBytes, print, printJson } from "../output.js";
import { withProgress } from "../progress.js";
import { withEnv } from "./with-env.js";

interface GetFlags extends CommonFlags {
  readonly force?: boolean;
}

export async function get(
  uri: string,
  destination: string,
  flags: GetFlags,
  signal: AbortSignal,
): Promise<void> {
  const path = destination === "-" ? undefined : choosePath(uri, destination, flags);
  if (path === undefined && process.stdout.isTTY) {
    throw new CommandError(
      EXIT.usage,
      "A peer's bytes could drive the terminal. Redirect the output, or name a file",
    );
  }
  await withEnv(flags, async (env) => {
    const channel = await env.openChannel(uri, { signal });
    const chunks = withProgress(channel, channel.byteCount);
    if (path === undefined) return pipeline(chunks, process.stdout, { signal, end: false });
    await save(chunks, path, signal);
    if (flags.json) printJson({ path, byteCount: channel.byteCount });
    else print([`Saved ${path} (${formatBytes(channel.byteCount)})`]);
  });
}

/** The file appears whole or not at all. */
async function save(chunks: AsyncIterable<Uint8Array>, path: string, signal: AbortSignal): Promise<void> {
  const partial = join(dirname(path), `.flintwire-${crypto.randomUUID()}.part`);
  const file = createWriteStream(partial, { flags: "wx" });
  const closed = new Promise<void>((done) => file.once("close", done));
  try {
    await pipeline(chunks, file, { signal });
    await rename(partial, path);
  } finally {
    // A transfer can fail before the file has opened, which would then outlive its removal.
    await closed;
    await rm(partial, { force: true });
  }
}

function choosePath(uri: string, destination: string, flags: GetFlags): string {
  const namesFolder = /[/\\]$/.test(destination) || isFolder(destination);
  const path = resolve(destination, namesFolder ? fileNameOf(uri) : "");
  const refuse = (problem: string): CommandError => new CommandError(EXIT.usage, problem);
  if (!isFolder(dirname(path))) throw refuse(`There is no folder ${quote(dirname(path))}`);
  const existing = statSync(path, { throwIfNoEntry: false });
  if (existing && !existing.isFile())
    throw refuse(`${quote(path)} is not a regular file. Use - for standard output`);
  if (existing && !flags.force) throw refuse(`${quote(path)} exists. Use --force to replace it`);
  return path;
}

function isFolder(path: string): boolean {
  return existsSync(path) && statSync(path).isDirectory();
}

function fileNameOf(uri: string): string {
  const { unescape: decode } = process.getBuiltinModule("node:querystring");
  const name = basename(decode(uri.slice(uri.lastIndexOf("/") + 1)));
  if (!/^\.{0,2}$/.test(name)) return name;
  throw new CommandError(EXIT.usage, `${quote(uri)} does not end in a file name`);
}
