import { randomBytes } from "node:crypto";
import { buffer } from "node:stream/consumers";
import { expect, it, vi } from "vitest";
import { ManagedBuffer, sharedSecret } from "../../src/transport.js";
import { createAuthority } from "../support/certificates.js";
import {
  bytes,
  connected,
  deferred,
  dial,
  echo,
  failureOf,
  MIB,
  mockServer,
  rawClient,
  serve,
  stalled,
  tempFile,
} from "./support.js";

const authority = await createAuthority();
const { ca } = authority;
const tls = await authority.issue("server");
const stranger = await (await createAuthority("Another authority")).issue("stranger");

const askOnce = async (server, options) => (await dial(server, options)).sendRpc(bytes("x"));

it("carries requests and files, and shows the client the server's certificate", async () => {
  const content = randomBytes(5 * MIB);
  const path = await tempFile(content);
  const streamManager = { openStream: () => ManagedBuffer.fromFile(path) };
  const { client, reverse } = await connected({ ...echo, streamManager }, { tls }, { tls: { ca } });
  const texts = Array.from({ length: 1000 }, (_, i) => String(i));
  expect((await Promise.all(texts.map((text) => client.sendRpc(bytes(text))))).map(String)).toEqual(texts);
  expect((await client.sendRpc(content)).equals(content)).toBe(true);
  expect((await buffer(await client.stream("f"))).equals(content)).toBe(true);
  expect(client.identity.certificate.subject.CN).toBe("server");
  expect(reverse.identity).toBeUndefined();
});

it("shows a handler its peer's certificate and app id, with SASL inside TLS", async () => {
  const auth = sharedSecret({ secret: "s3cret", mode: "sasl", appId: "app-1" });
  const worker = { ...(await authority.issue("worker")), requestCert: true };
  const { reverse } = await connected(
    echo,
    { auth, tls: { ...tls, requestCert: true } },
    { auth, tls: worker },
  );
  expect(reverse.identity).toMatchObject({ appId: "app-1", certificate: { subject: { CN: "worker" } } });
});

it("refuses a server that an unknown authority vouches for", async () => {
  const server = await serve(echo, { tls });
  for (const options of [{}, { ca: stranger.ca }]) {
    const error = await failureOf(dial(server, { tls: options }));
    expect(error).toMatchObject({
      code: "TLS_FAILED",
      message: expect.stringMatching(/127.0.0.1.*certificate/),
    });
  }
});

it("refuses a certificate for another host", async () => {
  const server = await serve(echo, { tls: await authority.issue("other", ["other.test"]) });
  const error = await failureOf(dial(server, { tls: { ca } }));
  expect(error).toMatchObject({ code: "TLS_FAILED", cause: { code: "ERR_TLS_CERT_ALTNAME_INVALID" } });
  expect(String(await askOnce(server, { tls: { ca, servername: "other.test" } }))).toBe("x");
});

it("gives no identity to a certificate that was not verified", async () => {
  const lenient = { rejectUnauthorized: false, requestCert: true };
  const { client, reverse } = await connected(
    echo,
    { tls: { ...tls, ...lenient } },
    { tls: { ...stranger, ...lenient } },
  );
  expect([client.identity, reverse.identity]).toEqual([undefined, undefined]);
});

it.each([
  ["no certificate", { ca }],
  ["a stranger's certificate", { ...stranger, ca }],
])("keeps a client with %s from the handler", async (_, clientTls) => {
  const channelActive = vi.fn();
  const server = await serve({ ...echo, channelActive }, { tls: { ...tls, requestCert: true } });
  await expect(askOnce(server, { tls: clientTls })).rejects.toThrow(/`tls` option/);
  expect(channelActive).not.toHaveBeenCalled();
});

it("names the setting on both sides when only the client uses TLS", async () => {
  const reason = deferred();
  const server = await serve({ channelInactive: (_, error) => reason.resolve(error) });
  const expected = { code: "TLS_FAILED", message: expect.stringContaining("`tls` option") };
  expect(await failureOf(dial(server, { tls: { ca } }))).toMatchObject(expected);
  expect(await reason.promise).toMatchObject(expected);
});

it("names the setting on both sides when only the server uses TLS", async () => {
  const reason = deferred();
  const server = await serve({ ...echo, handshakeFailed: reason.resolve }, { tls });
  await expect(askOnce(server)).rejects.toThrow("`tls` option");
  expect(await reason.promise).toMatchObject({
    code: "TLS_FAILED",
    message: expect.stringContaining("`tls`"),
  });
  await expect(askOnce(server, { auth: sharedSecret({ secret: "s", mode: "sasl" }) })).rejects.toThrow(
    "`tls`",
  );
});

it("gives the handshake a deadline on both sides", async () => {
  const silent = await rawClient(await serve(echo, { tls, connectTimeoutMs: 20 }));
  await silent.closed;
  const error = await failureOf(dial(await mockServer(() => {}), { tls, connectTimeoutMs: 20 }));
  expect(error).toMatchObject({
    code: "CONNECT_FAILED",
    message: expect.stringContaining("connectTimeoutMs"),
  });
});

it("releases a stalled transfer when the server closes", async () => {
  const released = deferred();
  const openStream = () => ManagedBuffer.fromBytes(Buffer.alloc(64 * MIB), { onRelease: released.resolve });
  const { server, client, reverse } = await connected({ streamManager: { openStream } }, { tls }, { tls });
  const body = await client.stream("s");
  await stalled(() => reverse.bytesWritten);
  await server.close();
  await released.promise;
  await expect(buffer(body)).rejects.toMatchObject({ code: "STREAM_FAILED" });
});
