import { dirname, join } from "node:path";
import { optionsFromSparkConf } from "flintwire/spark";
import { sharedSecret, TransportClientFactory } from "flintwire/transport";
import { describe, expect, onTestFinished, test } from "vitest";
import { loopbackCredentials } from "../support/certificates.js";
import {
  checksum,
  checksumOfStream,
  eventually,
  nodeEnv,
  nodeServer,
  noise,
  useFolder,
  useSparkPeer,
  watchNetwork,
} from "./fixtures.js";
import { JAVA, SPARK_VERSIONS } from "./support/index.js";
import { run } from "./support/spark.js";

const write = useFolder();
const CONTENTS = noise(3 * 2 ** 20);
const FILE = write("file.bin", CONTENTS);
const certificate = await loopbackCredentials();

const SASL = { "spark.authenticate": "true", "spark.authenticate.secret": "s3cret" };
const WRONG_SECRET = { "spark.authenticate.secret": "hunter2" };
const aes = (cipher, version) => ({
  ...SASL,
  "spark.network.crypto.enabled": "true",
  "spark.network.crypto.saslFallback": "false",
  "spark.network.crypto.cipher": `AES/${cipher}/NoPadding`,
  "spark.network.crypto.authEngineVersion": String(version),
});
const AES_WITH_FALLBACK = { ...SASL, "spark.network.crypto.enabled": "true" };
const TLS = { "spark.ssl.rpc.enabled": "true", "spark.ssl.rpc.protocol": "TLSv1.3" };
const TLS_PEM = {
  ...TLS,
  "spark.ssl.rpc.openSslEnabled": "true",
  "spark.ssl.rpc.privateKey": write("key.pem", certificate.key),
  "spark.ssl.rpc.certChain": write("chain.pem", `${certificate.cert}\n${certificate.ca}`),
};

/** Each is given to the JVM as it is, and to Node through optionsFromSparkConf. */
const WITH_A_SECRET = [
  ["SASL", SASL, "sasl"],
  ["SASL, with a secret of 64 characters", { ...SASL, "spark.authenticate.secret": "0f".repeat(32) }, "sasl"],
  ["SASL, with a secret beyond ASCII", { ...SASL, "spark.authenticate.secret": "pä55 密码" }, "sasl"],
  ["AES, by its defaults", AES_WITH_FALLBACK, "aes-ctr"],
  ["AES-CTR 1", aes("CTR", 1), "aes-ctr"],
  ["AES-CTR 2", aes("CTR", 2), "aes-ctr"],
];
const WITH_TLS = [
  ["TLS", TLS_PEM, undefined],
  ["SASL inside TLS", { ...TLS_PEM, ...SASL }, "sasl"],
];

const nodeOptions = (settings) => optionsFromSparkConf({ "spark.network.timeout": "60s", ...settings });

describe.each(SPARK_VERSIONS)("Spark %s", (version) => {
  const spark = useSparkPeer(version);
  const hasTls = !version.startsWith("3.");

  async function exerciseJvmServer(jvmSettings, nodeSettings = jvmSettings) {
    const server = await spark.env("server", jvmSettings);
    const env = await nodeEnv(nodeOptions(nodeSettings));
    const echo = await env.setupEndpointRef(server.uri("echo"));
    const messages = ["hello", "x".repeat(300_000), ...Array.from({ length: 100 }, (_, i) => i)];
    expect(await Promise.all(messages.map((message) => echo.ask(message)))).toEqual(messages);

    const local = env.setupEndpoint("local", { receiveAndReply: () => "pong" });
    expect(await (await env.setupEndpointRef(server.uri("callback"))).ask(local)).toBe("pong");
    expect(await checksumOfStream(env.openChannel(await server.run("addFile", FILE)))).toBe(
      checksum(CONTENTS),
    );
  }

  async function exerciseNodeServer(mode, jvmSettings, nodeSettings = jvmSettings) {
    const client = await spark.env("client", jvmSettings);
    const { env, uri } = await nodeServer(nodeOptions(nodeSettings));
    env.setupEndpoint("mode", { receiveAndReply: (_message, { identity }) => String(identity?.mode) });
    expect(await client.run("lookup", uri("echo"))).toBe("echo");
    expect(await client.run("ask", uri("mode"), "?")).toBe(String(mode));
    expect(await client.run("askAndCompare", uri("echo"), "@longString", "@longString")).toBe("true");
    expect(await client.run("ask", uri("callback"), "@ref")).toBe("ping");
    expect(await client.run("download", await env.fileServer.addFile(FILE))).toBe(checksum(CONTENTS));
  }

  describe.each(hasTls ? [...WITH_A_SECRET, ...WITH_TLS] : WITH_A_SECRET)("%s", (_name, settings, mode) => {
    test("carries asks, a callback and a file, Node as the client", () => exerciseJvmServer(settings));
    test("carries asks, a callback and a file, Node as the server", () => exerciseNodeServer(mode, settings));
  });

  test("AES falls back to SASL where that is allowed, whichever side has it", async () => {
    for (const pair of [
      [SASL, AES_WITH_FALLBACK],
      [AES_WITH_FALLBACK, SASL],
    ]) {
      await exerciseJvmServer(...pair);
      await exerciseNodeServer("sasl", ...pair);
    }
  });

  if (hasTls)
    test("TLS works from a PKCS12 key store, once its certificate is exported", async () => {
      const store = join(dirname(FILE), "store.p12");
      const keytool = (...args) =>
        run(JAVA.replace(/java$/, "keytool"), [...args, "-keystore", store, "-storepass", "password"]);
      await keytool("-genkeypair", "-keyalg", "EC", "-dname", "CN=127.0.0.1", "-ext", "san=ip:127.0.0.1");
      const settings = {
        ...TLS,
        "spark.ssl.rpc.keyStore": store,
        "spark.ssl.rpc.keyStorePassword": "password",
        "spark.ssl.rpc.keyPassword": "password",
      };
      const exported = write("trust.pem", (await keytool("-list", "-rfc")).stdout);
      const forNode = { ...settings, "spark.ssl.rpc.trustStore": exported };
      await exerciseJvmServer(settings, forNode);
      await exerciseNodeServer(undefined, settings, forNode);
    });

  describe.each([1, 2])("AES-GCM %d, of which this release reads one record", (engineVersion) => {
    const settings = aes("GCM", engineVersion);
    const { auth } = nodeOptions(settings);

    test("Node's first request is answered", async () => {
      const server = await spark.env("server", settings);
      const factory = new TransportClientFactory({ auth: sharedSecret(auth) });
      onTestFinished(() => factory.close());
      const client = await factory.createClient({ host: "127.0.0.1", port: server.port });
      // No addresses, the name "echo", and a Java string that fills several segments.
      const string = Buffer.concat([
        Buffer.from("aced00057c00000000000186a0", "hex"),
        Buffer.alloc(100_000, "x"),
      ]);
      const reply = await client.sendRpc(Buffer.concat([Buffer.from("\0\0\0\x04echo"), string]));
      expect(checksum(reply)).toBe(checksum(string));
    });

    test("Node's first reply is read, and the silence that follows is explained", async () => {
      const client = await spark.env("client", settings);
      const { env, uri } = await nodeServer({ auth, livenessTimeoutMs: 3000 });
      const events = watchNetwork(env);
      expect(await client.run("lookup", uri("echo"))).toBe("echo");
      await eventually(() => events.at(-1).reason?.message).toMatch("only the first AES-GCM record");
    });

    test("a lookup, which takes a second record, fails with that cause", async () => {
      const server = await spark.env("server", settings);
      const env = await nodeEnv({ auth, connectTimeoutMs: 3000 });
      await expect(env.setupEndpointRef(server.uri("echo"))).rejects.toThrow("only the first AES-GCM record");
    });
  });

  const ALWAYS_ENCRYPT = { ...SASL, "spark.network.sasl.serverAlwaysEncrypt": "true" };
  const CIPHER_ADVICE = /auth\.mode.*auth\.engineVersion/;

  test.each([
    ["a wrong SASL secret", SASL, { ...SASL, ...WRONG_SECRET }, /refused our secret/],
    ["a wrong AES secret", aes("CTR", 2), { ...aes("CTR", 2), ...WRONG_SECRET }, /refused our secret/],
    ["no secret, against SASL", SASL, {}, /spark\.authenticate/],
    ["no secret, against AES", aes("CTR", 2), {}, /spark\.authenticate/],
    ["SASL, against no secret", {}, SASL, /no secret set/],
    ["AES, against no secret", {}, aes("CTR", 2), /no secret set/],
    ["SASL, against AES", aes("CTR", 2), SASL, /only the AES handshake/],
    ["AES, against SASL", SASL, aes("CTR", 2), /only SASL/],
    ["SASL, against SASL encryption", ALWAYS_ENCRYPT, SASL, /serverAlwaysEncrypt/],
    ["GCM, against CTR", aes("CTR", 2), aes("GCM", 2), CIPHER_ADVICE],
    ["CTR, against GCM", aes("GCM", 2), aes("CTR", 2), CIPHER_ADVICE],
    ["version 1, against version 2", aes("CTR", 2), aes("CTR", 1), CIPHER_ADVICE],
    ["TLS, against plain text", {}, TLS_PEM, /`tls` option/],
    ...(hasTls ? [["plain text, against TLS", TLS_PEM, {}, /TLS/]] : []),
  ])("Node names the cause of %s", async (_name, jvmSettings, nodeSettings, cause) => {
    const server = await spark.env("server", jvmSettings);
    const env = await nodeEnv(nodeOptions(nodeSettings));
    await expect(env.setupEndpointRef(server.uri("echo"))).rejects.toThrow(cause);
  });

  test.each([
    ["a wrong SASL secret", { ...SASL, ...WRONG_SECRET }, SASL, /the secret is wrong/],
    ["a wrong AES secret", { ...aes("CTR", 2), ...WRONG_SECRET }, aes("CTR", 2), /the secret is wrong/],
    ["no secret", {}, SASL, /authentication is required/i],
    ["SASL where AES is required", SASL, aes("CTR", 2), /in mode "aes-ctr"/],
    [
      "SASL encryption",
      { ...SASL, "spark.authenticate.enableSaslEncryption": "true" },
      SASL,
      /SaslException|SASL/,
    ],
  ])("a JVM with %s gets neither a reply nor a file", async (_name, jvmSettings, nodeSettings, cause) => {
    const client = await spark.env("client", jvmSettings);
    const { env, uri } = await nodeServer(nodeOptions(nodeSettings));
    // A failed handshake stops the JVM's Outbox, and its ask may report that in place of the cause.
    await expect(client.run("ask", uri("echo"), "hello")).rejects.toThrow(
      RegExp(`${cause.source}|Outbox is stopped`, "i"),
    );
    await expect(client.run("download", await env.fileServer.addFile(FILE))).rejects.toThrow(cause);
  });
});
