import { once } from "node:events";
import { Server } from "node:net";
import { describe, expect, it, onTestFinished, vi } from "vitest";
import { TransportClientFactory, TransportServer } from "../../src/transport.js";
import { bytes, dial, echo, factoryWith, failureOf, mockServer, serve } from "./support.js";

const resolvingTo =
  (...addresses) =>
  (_host, _options, done) =>
    setImmediate(
      done,
      null,
      addresses.map((address) => ({ address, family: address.includes(":") ? 6 : 4 })),
    );
const unresolved = { host: "stuck.test", port: 7077 };

/** Makes every bind fail with `code`, so that nothing is really opened. */
function stubListen(code) {
  const listen = vi.spyOn(Server.prototype, "listen").mockImplementation(function () {
    process.nextTick(() => this.emit("error", Object.assign(new Error(code), { code })));
    return this;
  });
  onTestFinished(() => listen.mockRestore());
  return listen;
}

describe("the factory", () => {
  it("shares one connection per address, and dials again after it closes", async () => {
    const { address } = await serve(echo);
    const factory = factoryWith();
    const [first, second] = await Promise.all([factory.createClient(address), factory.createClient(address)]);
    expect(second).toBe(first);
    expect(await factory.createUnmanagedClient(address)).not.toBe(first);
    expect(await factory.createClient(address)).toBe(first);
    first.close();
    expect(String(await (await factory.createClient(address)).sendRpc(bytes("x")))).toBe("x");
  });

  it("fails all who wait for one dial at its deadline", async () => {
    const lookup = vi.fn();
    const factory = factoryWith({ lookup, connectTimeoutMs: 20 });
    const errors = await Promise.all(
      Array.from({ length: 100 }, () => failureOf(factory.createClient(unresolved))),
    );
    expect(lookup).toHaveBeenCalledOnce();
    expect(new Set(errors).size).toBe(1);
    expect(errors[0]).toMatchObject({
      code: "CONNECT_FAILED",
      message: expect.stringMatching(/stuck.test:7077.*connectTimeoutMs/),
    });
  });

  it("leaves a shared dial to the others when one caller aborts", async () => {
    const { address } = await serve(echo);
    const [factory, controller] = [factoryWith(), new AbortController()];
    const [leaving, staying] = [
      factory.createClient(address, { signal: controller.signal }),
      factory.createClient(address),
    ];
    controller.abort();
    await expect(leaving).rejects.toMatchObject({ code: "ABORTED" });
    expect((await staying).isOpen).toBe(true);
  });

  it("closes the socket of a dial that its only caller aborts", async () => {
    const controller = new AbortController();
    let closed: Promise<unknown>;
    const { address } = await mockServer((socket) => {
      closed = new Promise((resolve) => socket.resume().once("close", resolve));
      controller.abort();
    });
    const dialling = factoryWith({ tls: {} }).createUnmanagedClient(address, { signal: controller.signal });
    await expect(dialling).rejects.toMatchObject({ code: "ABORTED" });
    await closed;
  });

  it("cancels dials and closes connections when it is closed", async () => {
    const { address } = await serve(echo);
    const factory = factoryWith({ lookup() {} });
    const client = await factory.createUnmanagedClient(address);
    const failure = failureOf(factory.createClient(unresolved));
    await factory.close();
    expect([(await failure).code, client.isOpen]).toEqual(["ABORTED", false]);
    await expect(factory.createClient(address)).rejects.toThrow("closed");
  });

  it("tries every address of a name, and lists each if all fail", async () => {
    const server = await serve(echo);
    const named = { address: { host: "My_Worker", port: server.address.port } };
    const lookup = resolvingTo("::1", "127.0.0.1");
    expect((await dial(named, { lookup })).remoteAddress.host).toBe("my_worker");
    await server.close();
    const error = await failureOf(dial(named, { lookup }));
    expect(error).toMatchObject({
      code: "CONNECT_FAILED",
      message: expect.stringMatching(/my_worker.*::1.*127\.0\.0\.1/),
    });
  });

  it("names a host that does not resolve", async () => {
    const lookup = (_host, _options, done) => done(new Error("no such host"));
    await expect(dial({ address: unresolved }, { lookup })).rejects.toThrow(/stuck.test:7077: no such host/);
  });
});

describe("a server", () => {
  it("moves on from a port in use only if asked to", async () => {
    const { port } = (await mockServer(() => {})).address;
    const error = await failureOf(serve(echo, { port }));
    expect(error).toMatchObject({
      code: "LISTEN_FAILED",
      message: expect.stringContaining(`127.0.0.1:${port}`),
    });
    const server = await serve(echo, { port, portRetries: 50 });
    expect(server.address.port).toBeGreaterThan(port);
    expect(String(await (await dial(server)).sendRpc(bytes("x")))).toBe("x");
  });

  it("does not retry an address that is unavailable", async () => {
    const listen = stubListen("EADDRNOTAVAIL");
    await expect(serve(echo, { port: 7077, portRetries: 5 })).rejects.toThrow(
      /127.0.0.1:7077: EADDRNOTAVAIL/,
    );
    expect(listen).toHaveBeenCalledOnce();
  });

  it("frees its port when closed", async () => {
    const server = await serve(echo);
    await dial(server);
    await server.close();
    const successor = new Server().listen(server.address);
    await once(successor, "listening");
    expect(successor.address().port).toBe(server.address.port);
    successor.close();
  });

  const tls = { SNICallback() {}, requestCert: true, ca: "an authority" };

  it.each([
    ["every address", { host: "0.0.0.0" }],
    ["every IPv6 address", { host: "::" }],
    ["a name that resolves beyond loopback", { host: "localhost", lookup: resolvingTo("0.0.0.0") }],
    ["TLS with no client certificates", { host: "0.0.0.0", tls: { ...tls, requestCert: false } }],
    ["unverified client certificates", { host: "0.0.0.0", tls: { ...tls, rejectUnauthorized: false } }],
    ["client certificates from any authority", { host: "0.0.0.0", tls: { ...tls, ca: undefined } }],
  ])("refuses, before binding, to listen unauthenticated with %s", async (_, options) => {
    const listen = stubListen("EACCES");
    const error = await failureOf(serve(echo, options));
    expect(error).toMatchObject({
      code: "INVALID_OPTION",
      message: expect.stringContaining("allowUnauthenticated"),
    });
    expect(listen).not.toHaveBeenCalled();
  });

  it.each([{ allowUnauthenticated: true }, { auth: { connect() {}, accept() {} } }, { tls }])(
    "goes on to bind beyond loopback with %o",
    async (options) => {
      const listen = stubListen("EACCES");
      await expect(serve(echo, { host: "0.0.0.0", ...options })).rejects.toMatchObject({
        code: "LISTEN_FAILED",
      });
      expect(listen).toHaveBeenCalledOnce();
    },
  );
});

it.each([
  ["port", () => TransportServer.listen({ handler: echo })],
  ["handler", () => TransportServer.listen({ port: 0 })],
  ["handler.receive", () => serve({ receive: 1 })],
  ["host", () => serve(echo, { host: "not a host" })],
  ["tls", () => serve(echo, { tls: {} })],
  ["tls", async () => new TransportClientFactory({ tls: { key: "junk" } })],
  ["auth", async () => new TransportClientFactory({ auth: { secret: "s" } })],
  ["timeout", async () => new TransportClientFactory({ timeout: 1 })],
  ["maxFrameBytes", async () => new TransportClientFactory({ maxFrameBytes: 0 })],
  ["address.port", () => dial({ address: { host: "127.0.0.1", port: 0 } })],
])("refuses a bad %s by name", async (name, attempt) => {
  expect(await failureOf(attempt())).toMatchObject({
    code: "INVALID_OPTION",
    message: expect.stringContaining(name),
  });
});
