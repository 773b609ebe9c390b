import { subscribe, unsubscribe } from "node:diagnostics_channel";
import { RpcEnv } from "flintwire";
import { describe, expect, it, onTestFinished } from "vitest";
import { warningLog } from "../pipes/support.js";
import { loopbackCredentials } from "../support/certificates.js";
import { connectedPair, createEnv, failureOf, recorder, uriOf } from "../support/envs.js";

// An uncaught exception or an unhandled rejection, which would end a process, fails the test run.

const tls = await loopbackCredentials();
const echo = { receiveAndReply: (message) => message };

function raise() {
  throw new Error("broken callback");
}

/** Makes one dead letter, which is also logged and published. */
async function loseMessage(env) {
  const ref = env.setupEndpoint("gone", { receive() {} });
  await env.stop(ref);
  ref.send("lost");
}

async function askAt(server, clientOptions, host = "127.0.0.1") {
  const { name } = server.setupEndpoint("it", echo);
  return (await createEnv(clientOptions)).endpointRef(uriOf(name, { ...server.address, host })).ask("ping");
}

const toLoopback = (_host, _options, done) => done(null, [{ address: "127.0.0.1", family: 4 }]);

describe.each([
  ["throws", raise],
  ["rejects", async () => raise()],
])("a callback that %s", (_, broken) => {
  it("as the logger stops nothing", async () => {
    const levels = recorder();
    const failing = (level) => () => {
      levels.push(level);
      return broken();
    };
    const logger = { debug: failing("debug"), warn: failing("warn"), error: failing("error") };
    const { server, ref } = await connectedPair({ ...echo, receive: raise }, { server: { logger } });
    await loseMessage(server);
    ref.send("fail");
    expect(await ref.ask(1)).toBe(1);
    expect(new Set(levels.items)).toEqual(new Set(["debug", "warn", "error"]));
  });

  it("as onDeadLetter is logged, and gets the next letter", async () => {
    const { warnings, logger } = warningLog();
    const env = await createEnv({ logger, onDeadLetter: broken });
    await loseMessage(env);
    await loseMessage(env);
    const reports = (await warnings.reach(4)).filter(
      (text) => text === "onDeadLetter threw: broken callback",
    );
    expect(reports).toHaveLength(2);
  });

  it("as a diagnostics subscriber is logged, and the next subscriber still hears", async () => {
    const heard = recorder();
    for (const subscriber of [broken, heard.push]) {
      subscribe("flintwire:dead-letter", subscriber);
      onTestFinished(() => void unsubscribe("flintwire:dead-letter", subscriber));
    }
    const { warnings, logger } = warningLog();
    await loseMessage(await createEnv({ logger }));
    expect(await heard.reach(1)).toMatchObject([{ message: "lost" }]);
    expect(await warnings.reach(2)).toContain("A subscriber of flintwire:dead-letter threw: broken callback");
  });

  it.each(["sasl", "aes-gcm"])(
    "as either side's secret lookup fails that connection, in mode %s",
    async (mode) => {
      const [good, bad] = ["s", broken].map((secret) => ({ auth: { secret, mode } }));
      for (const [server, client] of [
        [good, bad],
        [bad, good],
      ]) {
        expect(await failureOf(askAt(await createEnv({ port: 0, ...server }), client))).toMatchObject({
          code: "AUTH_FAILED",
          message: expect.stringContaining("auth.secret function threw"),
        });
      }
    },
  );

  it("as lookup fails that dial, or that listen", async () => {
    const message = expect.stringContaining("broken callback");
    const dial = askAt(await createEnv({ port: 0 }), { lookup: broken }, "localhost");
    expect(await failureOf(dial)).toMatchObject({ code: "CONNECT_FAILED", message });
    const listen = RpcEnv.create({ port: 0, host: "localhost", lookup: broken });
    expect(await failureOf(listen)).toMatchObject({ code: "LISTEN_FAILED", message });
  });

  it("as tls.checkServerIdentity refuses the server", async () => {
    const dial = askAt(await createEnv({ port: 0, tls }), { tls: { ...tls, checkServerIdentity: broken } });
    expect(await failureOf(dial)).toMatchObject({ code: "TLS_FAILED" });
  });

  it.each(["SNICallback", "ALPNCallback"])("as tls.%s turns that client away", async (name) => {
    const { warnings, logger } = warningLog();
    const server = await createEnv({ port: 0, logger, tls: { ...tls, [name]: broken } });
    const client = { tls: { ...tls, ALPNProtocols: ["rpc"] }, lookup: toLoopback };
    expect(await failureOf(askAt(server, client, "localhost"))).toMatchObject({ delivery: "not-handled" });
    expect(await warnings.reach(1)).toEqual([expect.stringContaining("TLS handshake failed")]);
  });
});
