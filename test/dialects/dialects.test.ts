import { caseClass, jvm, RemoteError } from "flintwire";
import { describe, expect, it } from "vitest";
import { CAPABILITIES } from "../../src/dialects/native/hello.js";
import { rawNativePeer, rawNativeServer, recordingLogger, spark, until } from "../support/endpoints.js";
import { connectedPair, createEnv, failureOf, recorder, uriOf } from "../support/envs.js";
import { encode, lengthField } from "../wire/support.js";
import { echo, inBothDialects, watcher } from "./both-dialects.js";
import { java, mockSpark, rawClient, recorded, requestBody } from "./raw-peer.js";

const HELLO = {
  version: 1,
  capabilities: CAPABILITIES,
  purpose: "rpc",
  instance: "raw",
  dial: 1,
  route: 1,
  share: { messages: 100, bytes: 100_000 },
  maxMessageBytes: 100_000,
  maxShapes: 0,
};
const hello = (fields) =>
  requestBody("flintwire-hello", `flintwire ${JSON.stringify({ ...HELLO, ...fields })}`);
const readHello = (bytes) => JSON.parse(java.decode(bytes).slice("flintwire ".length));

/** A native ask to "it" with no timeout, metadata or attachments. */
const nativeAsk = (...payload) => Buffer.from([0, 0, 2, ...Buffer.from("it"), 0, 0, 0, 0, 0, 0, ...payload]);

describe("the hello", () => {
  it.each([
    ["auto", "auto", "native"],
    ["spark", "auto", "spark"],
    ["auto", "spark", "spark"],
  ])("has a dialler on %s and a listener on %s speak %s", async (dialler, listener, dialect) => {
    const { server, client, ref } = await connectedPair(echo, {
      client: { dialect: dialler },
      server: { dialect: listener },
    });
    expect(await ref.ask(["hi"])).toEqual(["hi"]);
    expect([...client.stats().peers, ...server.stats().peers]).toMatchObject([{ dialect }, { dialect }]);
  });

  it("lets one listener speak both dialects at once", async () => {
    const { server, ref } = await connectedPair(echo);
    const forced = (await createEnv({ dialect: "spark" })).endpointRef(ref.uri);
    expect(await Promise.all([ref.ask({ n: 1 }), forced.ask(2n)])).toEqual([{ n: 1 }, 2n]);
    expect(server.stats().peers.map(({ dialect }) => dialect)).toEqual(["native", "spark"]);
  });

  it("is answered in kind by an env that does not know its version's additions", async () => {
    const server = await createEnv({ port: 0 });
    const peer = await rawClient(server.address);
    const answer = await peer.ask(
      hello({ version: 2, capabilities: [...CAPABILITIES, "teleport"], extra: true }),
    );
    expect(readHello(answer.data)).toMatchObject({
      version: 1,
      capabilities: [...CAPABILITIES],
      purpose: "rpc",
      instance: expect.any(String),
      address: `127.0.0.1:${server.address.port}`,
    });
  });

  it.each(["fragments", "loans", "goodbye", "unix-sockets", "watches", "types"])(
    "of a peer without %s is refused in both directions, with the way to upgrade",
    async (missing) => {
      const fields = { capabilities: CAPABILITIES.filter((name) => name !== missing) };
      const { logger, warnings } = recordingLogger();
      const env = await createEnv({ port: 0, logger });
      const advice = "Upgrade every process to 0.2 first";
      const error = await failureOf(env.endpointRef(uriOf("it", await rawNativeServer(fields))).ask(1));
      expect(error).toMatchObject({ code: "PROTOCOL_ERROR", delivery: "not-handled" });
      expect(error.message).toContain(advice);

      const dialler = await rawNativePeer(env, fields);
      dialler.write(spark.ask(1, "endpoint-verifier", "it"));
      expect(await dialler.answer(1)).toContain(advice);
      await dialler.closed;
      await until(() => warnings.items.some((text) => /^Turned away .*0\.2 first/.test(text)));
    },
  );

  it("drops an older socket for a newer dial, and a dial that arrives too late", async () => {
    const server = await createEnv({ port: 0 });
    server.setupEndpoint("it", echo);
    const [old, current, late] = await Promise.all([1, 2, 3].map(() => rawClient(server.address)));
    await old.ask(hello({ dial: 1 }));
    await current.ask(hello({ dial: 3 }));
    void late.ask(hello({ dial: 2 }));
    await Promise.all([old.closed, late.closed]);
    expect([...(await current.ask(nativeAsk(7))).data]).toEqual([0, 0, 7]);
  });
});

describe.each([
  ["3.5.5", "2.12"],
  ["4.1.2", "2.13"],
])("with the recorded answers of Spark %s", (version, scala) => {
  const opening = async (options) => {
    const spark = await mockSpark(version, () => recorded(version, "rpc.ask.clientMode.reply"));
    const env = await createEnv(options);
    expect(await env.endpointRef(uriOf("echo", spark)).ask("hello")).toBe("hello");
    expect(env.stats().peers).toMatchObject([{ dialect: "spark", scala }]);
    return spark.requests.items;
  };

  it("says hello, confirms the Scala line at the first try, and only then sends", async () => {
    const requests = await opening({ port: 0 });
    expect(requests.map(({ name }) => name)).toEqual(["flintwire-hello", "endpoint-verifier", "echo"]);
    expect(readHello(requests[0].payload)).toMatchObject({ version: 1, purpose: "rpc", dial: 1 });
  });

  it("takes the Scala line from the option instead", async () => {
    expect((await opening({ scala })).map(({ name }) => name)).toEqual(["flintwire-hello", "echo"]);
  });

  it.each([
    ["handlerThrows", "java.lang.IllegalStateException", "boom"],
    ["sendFailure", "org.apache.spark.SparkException", "refused"],
    ["unserializableReply", "java.io.NotSerializableException", "java.lang.Object"],
  ])("makes a RemoteError of %s", async (vector, name, message) => {
    const spark = await mockSpark(version, () => recorded(version, `rpc.${vector}.reply`));
    const error = await failureOf((await createEnv()).endpointRef(uriOf("failing", spark)).ask("hi"));
    expect(error).toBeInstanceOf(RemoteError);
    expect(error).toMatchObject({ name, message, delivery: "handled" });
  });

  it.each(["verifier", "verifier.absent", "ask.clientMode"])(
    "answers rpc.%s with Spark's own bytes",
    async (name) => {
      const server = await createEnv({ port: 0 });
      server.setupEndpoint("echo", echo);
      const answer = await (await rawClient(server.address)).ask(
        recorded(version, `rpc.${name}.request`).data,
      );
      expect(answer.data).toEqual(recorded(version, `rpc.${name}.reply`).data);
    },
  );

  it("refuses an unknown endpoint in Spark's own words", async () => {
    const peer = await rawClient((await createEnv({ port: 0 })).address);
    const { header } = await peer.ask(recorded(version, "rpc.unknownEndpoint.request").data);
    expect(header.error).toBe(recorded(version, "rpc.unknownEndpoint.reply").header.error.split("\n")[0]);
  });
});

describe("values", () => {
  const shared = [null, undefined, true, "text", 1, 1.5, 2n ** 62n, Uint8Array.of(1), new Date(5), [[1], []]];

  inBothDialects(({ pair }) => {
    it("carries plain values and collections", async () => {
      const { ref } = await pair(echo);
      const values = [...shared, new Map([["key", 1]]), new Set([1, 2])];
      expect(await Promise.all(values.map((value) => ref.ask(value)))).toEqual(values);
    });

    it("carries a declared case class", async () => {
      const fields = { a: jvm.int, b: jvm.long, note: jvm.option(jvm.string) };
      const classes = [caseClass("Add", { className: "demo.Add", uid: 1n, fields })];
      const { ref } = await pair(echo, { server: { classes }, client: { classes } });
      const message = { type: "Add", a: 1, b: 2n, note: "three" };
      expect(await ref.ask(message)).toEqual(message);
    });
  });

  it("arrive natively as plain data, a class instance too", async () => {
    class Point {
      coordinates = Float64Array.of(3, 4);
      length() {}
    }
    const { ref } = await connectedPair(echo);
    expect(await ref.ask(new Point())).toStrictEqual({ coordinates: Float64Array.of(3, 4) });
  });

  it("fail only their own call if the dialect turns out to have no form for them", async () => {
    const letters = recorder();
    const { local } = await connectedPair(echo, { server: { dialect: "spark" } });
    const ref = (await createEnv({ onDeadLetter: letters.push })).endpointRef(local.uri);
    ref.send({ type: "undeclared" });
    const [error, reply] = await Promise.all([failureOf(ref.ask({ type: "undeclared" })), ref.ask("next")]);
    expect(error).toMatchObject({ code: "UNENCODABLE", message: expect.stringContaining("undeclared") });
    expect(letters.items).toMatchObject([
      { message: { type: "undeclared" }, error: { code: "UNENCODABLE" } },
    ]);
    expect(reply).toBe("next");
  });

  it("are written for a Scala line only once it is known, even in a reply", async () => {
    const server = await createEnv({ port: 0 });
    const { uri } = server.setupEndpoint("it", { receiveAndReply: () => ["a", "list"] });
    const client = await createEnv({ dialect: "spark", scala: "2.12" });
    expect(await client.endpointRef(uri).ask("gives no line away")).toEqual(["a", "list"]);
  });
});

describe("bad bytes", () => {
  it.each([
    ["a frame of negative length", lengthField(-1n)],
    ["a frame of an unknown type", Buffer.concat([lengthField(9n), Buffer.of(99)])],
    ["a first message with no envelope", encode({ type: "OneWayMessage" }, "junk")],
    ["a malformed hello", encode({ type: "RpcRequest", idHigh: 0, idLow: 1 }, hello({ instance: 7 }))],
  ])("close only the socket that sent %s", async (_, bytes) => {
    const { endpoint, names } = watcher();
    const { server, ref } = await connectedPair(endpoint);
    const peer = await rawClient(server.address);
    peer.socket.write(bytes);
    await peer.closed;
    expect(await ref.ask("hi")).toBe("hi");
    expect(names()).toEqual(["connected"]);
  });

  it("fail only their own ask in a Java payload or a later envelope", async () => {
    const { server } = await connectedPair(echo);
    const peer = await rawClient(server.address);
    for (const body of [requestBody("it", Buffer.from("junk")), Buffer.from("junk")]) {
      expect((await peer.ask(body)).header.error).toContain("UNDECODABLE, not-handled");
    }
    expect(java.decode((await peer.ask(requestBody("it", "hi"))).data)).toBe("hi");
  });

  it("fail only their own ask in a native payload", async () => {
    const { server } = await connectedPair(echo);
    const peer = await rawClient(server.address);
    await peer.ask(hello());
    expect((await peer.ask(nativeAsk(0xc1))).data.toString()).toContain("UNDECODABLE");
    expect([...(await peer.ask(nativeAsk(7))).data]).toEqual([0, 0, 7]);
  });

  it("fail only their own ask in a reply", async () => {
    const spark = await mockSpark("4.1.2", ({ payload }) => ({
      header: { type: "RpcResponse" },
      data: java.decode(payload) === "junk" ? "junk" : payload,
    }));
    const ref = (await createEnv()).endpointRef(uriOf("it", spark));
    expect(await failureOf(ref.ask("junk"))).toMatchObject({ code: "UNDECODABLE", delivery: "handled" });
    expect(await ref.ask("hi")).toBe("hi");
    expect(spark.sockets.items).toHaveLength(1);
  });
});
