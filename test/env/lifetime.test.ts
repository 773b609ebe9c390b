import { once } from "node:events";
import { text } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import { detached } from "flintwire";
import { expect, it } from "vitest";
import { echo, inBothDialects, never } from "../dialects/both-dialects.js";
import { deferred, mockServer, proxyTo, recorder, startChild, uriOf } from "../support/envs.js";

/** Long enough for a process that nothing holds open to have gone. */
const A_WHILE_MS = 300;

inBothDialects(({ dialect, env }) => {
  function play(scenario, ...args) {
    const { child, exited } = startChild(
      new URL("./fixtures/lifetime.js", import.meta.url),
      [scenario, dialect, ...args],
      {
        silent: true,
        execArgv: ["--unhandled-rejections=strict"],
      },
    );
    let printed = "";
    child.stdout.on("data", (chunk) => (printed += chunk));
    const firstLine = once(child.stdout, "data").then(() => printed.trim());
    const result = Promise.all([exited, text(child.stderr), once(child.stdout, "end")]).then(
      ([[status], errors]) => ({
        status,
        errors,
        printed: printed.trim(),
      }),
    );
    return { child, firstLine, result };
  }

  const exitsHavingPrinted = (printed) => ({ status: 0, errors: "", printed });

  async function serve(endpoint, options) {
    const server = await env({ port: 0, ...options });
    return { server, uri: server.setupEndpoint("it", endpoint).uri };
  }

  it.each(["asks and shuts down", "asks and never shuts down"])(
    "waits for the reply, then exits, if it %s",
    async (scenario) => {
      const { uri } = await serve({ receiveAndReply: () => sleep(A_WHILE_MS, "the reply") });
      expect(await play(scenario, uri).result).toEqual(exitsHavingPrinted("the reply"));
    },
  );

  it("exits after an ask among thousands that was made with little stack left", async () => {
    // Node itself may print, when it has no stack left to track a rejection.
    expect(await play("asks with little stack left").result).toMatchObject({ status: 0, printed: "settled" });
  });

  it("delivers a send before it exits", async () => {
    const seen = recorder();
    const { uri } = await serve({ receive: seen.push });
    expect(await play("sends and never shuts down", uri).result).toEqual(exitsHavingPrinted("sent"));
    expect(await seen.reach(1)).toEqual(["note"]);
  });

  it("exits if it shuts down as soon as it listens", async () => {
    expect(await play("shuts down as soon as it listens").result).toEqual(exitsHavingPrinted("closed"));
  });

  it("exits if it fails to listen", async () => {
    const taken = await mockServer(() => {});
    expect(await play("fails to listen", uriOf("it", taken)).result).toEqual(
      exitsHavingPrinted("LISTEN_FAILED"),
    );
  });

  it("exits if it shuts down while it dials", async () => {
    const silent = await mockServer(() => {});
    const { child, result } = play("shuts down while it dials", uriOf("it", silent));
    await silent.sockets.reach(1);
    child.send("now");
    expect(await result).toEqual(exitsHavingPrinted("ENV_STOPPED"));
  });

  it("stays while it listens", async () => {
    const { firstLine, result } = play("only listens");
    const uri = await firstLine;
    await sleep(A_WHILE_MS);
    const ref = (await env()).endpointRef(uri);
    expect(await ref.ask("hi")).toBe("alive");
    ref.send("leave");
    expect(await result).toEqual(exitsHavingPrinted(uri));
  });

  it("stays while a connected peer can call it back, and no longer", async () => {
    const registered = deferred();
    const { server, uri } = await serve({ receiveAndReply: registered.resolve });
    const { firstLine, result } = play("offers a callback", uri);
    await firstLine;
    await sleep(A_WHILE_MS);
    expect(await (await registered.promise).ask("hi")).toBe("alive");
    await server.shutdown();
    expect(await result).toEqual(exitsHavingPrinted("registered"));
  });

  it.each([
    ["connects", (socket) => socket.resetAndDestroy(), "plain"],
    ["says hello", (socket) => socket.once("data", () => socket.resetAndDestroy()), "plain"],
    ["authenticates", (socket) => socket.once("data", () => socket.resetAndDestroy()), "auth"],
  ])("survives a reset while it %s, with sends in flight", async (_, onSocket, mode) => {
    const { result } = play("is reset", uriOf("it", await mockServer(onSocket)), mode);
    expect(await result).toEqual(exitsHavingPrinted(expect.stringMatching(/^(CONNECT|AUTH)_FAILED$/)));
  });

  it("survives a reset while it writes", async () => {
    const { server } = await serve({
      receive: () => proxy.close(),
      receiveAndReply: () => detached(never()),
    });
    const proxy = await proxyTo(server.address);
    const { result } = play("is reset", uriOf("it", proxy));
    expect(await result).toEqual(
      exitsHavingPrinted(expect.stringMatching(/^(CONNECT_FAILED|CONNECTION_CLOSED)$/)),
    );
  });

  it("survives a reset while it closes", async () => {
    const { server } = await serve({
      ...echo,
      receive(message) {
        if (message === "one more") proxy.cut();
      },
    });
    const proxy = await proxyTo(server.address);
    expect(await play("is reset", uriOf("it", proxy)).result).toEqual(exitsHavingPrinted("hi"));
  });
});
