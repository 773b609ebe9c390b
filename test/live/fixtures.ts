import { createHash } from "node:crypto";
import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { RpcEnv } from "flintwire";
import { afterAll, beforeAll, beforeEach, expect, onTestFailed, onTestFinished } from "vitest";
import { SparkPeer } from "./support/peer.js";

/** One JVM for the enclosing suite. What it logged is printed when a test fails. */
export function useSparkPeer(version) {
  const spark = {
    /** An env in the JVM, for the length of one test. */
    async env(role, settings) {
      const env = await spark.peer.createEnv(role, settings);
      onTestFinished(() => env.run("shutdown"));
      return env;
    },
  };
  beforeAll(async () => {
    spark.peer = await SparkPeer.start(version);
  });
  beforeEach(() => {
    const { lines } = spark.peer.jvm;
    const from = lines.length;
    onTestFailed(() =>
      console.log(
        lines
          .slice(from)
          .filter((line) => !line.startsWith("\tat "))
          .join("\n"),
      ),
    );
  });
  afterAll(() => spark.peer?.jvm.stop());
  return spark;
}

/** An env in this process, for the length of one test. */
export async function nodeEnv(options) {
  const env = await RpcEnv.create({ askTimeoutMs: 60_000, ...options });
  onTestFinished(() => env.shutdown());
  return env;
}

/** A listening env with an "echo" and a "callback" endpoint, which do what the JVM's do. */
export async function nodeServer(options) {
  const env = await nodeEnv({ port: 0, ...options });
  const echo = env.setupEndpoint("echo", { receiveAndReply: (message) => message });
  env.setupEndpoint("callback", { receiveAndReply: (ref) => ref.ask("ping") });
  return { env, echo, uri: (name) => `spark://${name}@127.0.0.1:${env.address.port}` };
}

/** Adds an endpoint that lists the network events of `env`. */
export function watchNetwork(env) {
  const events = [];
  env.setupEndpoint("watcher", {
    onConnected: (peer) => events.push({ type: "connected", peer }),
    onDisconnected: (peer, reason) => events.push({ type: "disconnected", peer, reason }),
  });
  return events;
}

export const eventually = (read) => expect.poll(read, { timeout: 60_000 });

/** Returns a function that writes a file into a folder that lasts as long as the enclosing suite. */
export function useFolder() {
  const folder = mkdtempSync(join(tmpdir(), "flintwire-live-"));
  afterAll(() => rmSync(folder, { recursive: true }));
  return (name, contents) => {
    const path = join(folder, name);
    mkdirSync(dirname(path), { recursive: true });
    writeFileSync(path, contents);
    return path;
  };
}

/** Bytes with no pattern that could hide a piece out of place. */
export function noise(length) {
  return createHash("shake128", { outputLength: length }).update(String(length)).digest();
}

/** In the form that the JVM peer reports. */
export function checksum(bytes) {
  return `${bytes.length} ${createHash("sha256").update(bytes).digest("hex")}`;
}

export async function checksumOfStream(stream) {
  return checksum(Buffer.concat(await (await stream).toArray()));
}
