import { execFile } from "node:child_process";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";
import { describe, expect, it } from "vitest";
import { createEnv } from "../support/envs.js";
import { socketPath } from "./support.js";

async function runWithFewDescriptors(fixture, plan) {
  const program = fileURLToPath(new URL(`fixtures/${fixture}`, import.meta.url));
  const command = ["-c", 'ulimit -n 128 && exec "$@"', "sh", process.execPath, program, JSON.stringify(plan)];
  return JSON.parse((await promisify(execFile)("sh", command)).stdout);
}

/** Fails with `failure` while there are too few descriptors, and then succeeds. */
async function expectRecovery(plan, failure = /^RpcError .*EMFILE/) {
  const outcomes = await runWithFewDescriptors("no-descriptors.js", plan);
  expect(outcomes.pop()).toBe("ok");
  expect(outcomes).not.toEqual([]);
  for (const outcome of outcomes) expect(outcome).toMatch(failure);
}

describe("once file descriptors are free again, an env", () => {
  it("listens on a port", () => expectRecovery({ options: { port: 0 } }, /^RpcError LISTEN_FAILED.*EMFILE/));

  it("listens on a Unix socket", () => expectRecovery({ options: { path: socketPath() } }));

  it("listens with auth", () =>
    expectRecovery({ options: { port: 0, auth: { secret: "s", mode: "aes-gcm" } } }));

  it("accepts", () => expectRecovery({ ownServer: true }, /EMFILE|ECONNRESET|EPIPE|closed by the peer/));

  it.each(["auto", "spark"])("dials a peer whose dialect is %s", async (dialect) => {
    const server = await createEnv({ port: 0, dialect });
    const { uri } = server.setupEndpoint("it", { receiveAndReply: () => "pong" });
    await expectRecovery({ remote: uri }, /^RpcError CONNECT_FAILED.*EMFILE/);
  });
});

it.each([
  ["the Java codec", { port: 0 }],
  ["authentication", { auth: { secret: "s", mode: "sasl" } }],
])(
  "%s still loads after something else took the last descriptor during its first load",
  async (_, options) => {
    expect(await runWithFewDescriptors("descriptor-race.js", options)).toBe("ok");
  },
);
