import { once } from "node:events";
import { createServer as createHttpServer } from "node:http";
import { createServer as createHttp2Server } from "node:http2";
import { describe, expect, it, onTestFinished } from "vitest";
import { encode, lengthField } from "../wire/support.js";
import { bytes, clientOfMock, connected, dial, echo, failureOf, rawClient } from "./support.js";

/** Sends `input` on a second connection, and returns why the server closed it. */
async function reasonFor(input) {
  const { server, client, serverReason } = await connected(echo, { maxFrameBytes: 1000 });
  const peer = await rawClient(server);
  peer.socket.write(input);
  await peer.closed;
  expect(String(await client.sendRpc(bytes("unaffected")))).toBe("unaffected");
  return serverReason;
}

describe("a server closes only the socket that sends", () => {
  it.each([-1n, 0n, 7n, 8n, 2n ** 53n + 1n])("a frame length of %d", async (length) => {
    const reason = await reasonFor(lengthField(length));
    expect(reason).toMatchObject({
      code: "PROTOCOL_ERROR",
      message: expect.stringContaining("frame length"),
    });
  });

  it("a frame one byte past the limit", async () => {
    const reason = await reasonFor(lengthField(1001n));
    expect(reason).toMatchObject({
      code: "LIMIT_EXCEEDED",
      message: expect.stringContaining("maxFrameBytes"),
    });
  });

  it.each([0, 3, 4, 5, 6, 9, 10, 13, 255])("a frame of type %d with no fields", async (type) => {
    const reason = await reasonFor(Buffer.concat([lengthField(9n), Buffer.of(type)]));
    expect(reason).toMatchObject({
      code: "PROTOCOL_ERROR",
      message: expect.stringContaining(`type ${type}`),
    });
  });

  it("a stream that nobody asked for", async () => {
    const reason = await reasonFor(encode({ type: "StreamResponse", streamId: "s", byteCount: 1 }, "x"));
    expect(reason.message).toContain("out of turn");
  });

  it("a stream id of absurd length", async () => {
    const { server, serverReason } = await connected(echo);
    (await rawClient(server)).socket.write(encode({ type: "StreamRequest", streamId: "s".repeat(5000) }));
    expect((await serverReason).code).toBe("LIMIT_EXCEEDED");
  });

  it.each([
    ["HTTP/1", bytes("GET / HTTP/1.1\r\n\r\n")],
    ["HTTP/2", bytes("PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n")],
    ["TLS", Buffer.from("16030100f8010000f40303", "hex")],
  ])("%s, and names it", async (name, opening) => {
    expect((await reasonFor(opening)).message).toContain(name);
  });
});

it.each([
  ["HTTP/1", createHttpServer],
  ["HTTP/2", createHttp2Server],
])("a client names %s when it has dialled such a server", async (name, create) => {
  const server = create().listen(0, "127.0.0.1");
  onTestFinished(() => void server.close());
  await once(server, "listening");
  const client = await dial({ address: { host: "127.0.0.1", port: server.address().port } });
  const error = await failureOf(client.sendRpc(bytes("x")));
  expect(error).toMatchObject({ code: "PROTOCOL_ERROR", message: expect.stringContaining(name) });
});

it("a client does not take one stream for another", async () => {
  const { client, socket } = await clientOfMock();
  const opening = client.stream("wanted");
  socket.write(encode({ type: "StreamResponse", streamId: "other", byteCount: 1 }, "x"));
  await expect(opening).rejects.toMatchObject({ code: "PROTOCOL_ERROR" });
});
