import { RemoteError } from "flintwire";
import { caseClass, JavaObject, jvm } from "flintwire/java";
import { describe, expect, onTestFinished, test } from "vitest";
import { eventually, nodeEnv, nodeServer, useSparkPeer, watchNetwork } from "./fixtures.js";
import { Ping, Point, Route } from "./support/declarations.js";
import { findSpark, Jvm, SPARK_VERSIONS } from "./support/index.js";

const classes = [Point, Ping, Route];
const point = { type: "Point", x: 1, y: 2n ** 40n, label: "p" };
const forty = Array.from({ length: 40 }, (_, i) => i);

/** The values of peer/Values.scala, as JavaScript sees them. */
const BOTH_WAYS = {
  string: "héllo 世界 😀\0",
  longString: "x".repeat(300_000),
  boolean: true,
  int: -7,
  long: -(2n ** 63n),
  double: 1.5,
  bytes: Uint8Array.of(1, 2, 255),
  unit: undefined,
  emptyList: [],
  list: [1, 2, 3],
  vector: forty,
  arrayBuffer: ["a", "b"],
  smallMap: new Map(Object.entries({ a: 1, b: 2 })),
  largeMap: new Map(forty.map((i) => [i, String(i)])),
  smallSet: new Set(["a", "b"]),
  largeSet: new Set(forty),
  nested: [new Map([["k", new Set([1])]]), new Map()],
  caseClass: point,
  caseObject: { type: "Ping" },
  nestedCaseClass: { type: "Route", stops: [point, point], weights: new Map([["w", 2]]), note: "scenic" },
};
/** These go back as Scala's collections. */
const FROM_JAVA = { javaList: ["a", "b"], javaMap: new Map([["a", 1]]) };
const ALL_VALUES = Object.entries({ ...BOTH_WAYS, ...FROM_JAVA });

const plain = (value) => (value instanceof Uint8Array ? new Uint8Array(value) : value);

describe.each(SPARK_VERSIONS)("Spark %s", (version) => {
  const spark = useSparkPeer(version);

  describe("Node as the client", () => {
    async function connect(options) {
      const server = await spark.env("server");
      const env = await nodeEnv({ classes, ...options });
      return { server, env, lookUp: (name) => env.setupEndpointRef(server.uri(name)) };
    }

    test("looks up, asks and sends, in order, and the JVM has nothing to complain of", async () => {
      const { server, lookUp } = await connect();
      const complaints = await spark.peer.complaintsDuring(async () => {
        const echo = await lookUp("echo");
        for (const i of forty) echo.send(`note ${i}`);
        expect(await Promise.all(forty.map((i) => echo.ask(i)))).toEqual(forty);
        await expect(lookUp("nobody")).rejects.toMatchObject({ code: "ENDPOINT_NOT_FOUND" });
      });
      expect(complaints).toEqual([]);
      const received = server.events.filter((event) => event.startsWith("received"));
      expect(received).toEqual(forty.map((i) => `received note ${i}`));
    });

    test("reads the JVM's values, and writes values that it finds equal", async () => {
      const values = await (await connect()).lookUp("values");
      for (const [name, value] of ALL_VALUES) expect(plain(await values.ask(name)), name).toEqual(value);
      for (const pair of Object.entries(BOTH_WAYS)) expect(await values.ask(pair), pair[0]).toBe(true);
      expect(await values.ask("null")).toBeNull();
    });

    test("reads an undeclared class as inert data, and writes it back unchanged", async () => {
      const values = await (await connect()).lookUp("values");
      const object = await values.ask("undeclared");
      expect(object).toBeInstanceOf(JavaObject);
      expect(object).toMatchObject({
        className: "flintwire.live.Undeclared",
        fields: { n: 5, words: ["a", "b"] },
      });
      expect(await values.ask(["undeclared", object])).toBe(true);
    });

    test("gets each failure of a handler with its class, message, cause and stack", async () => {
      const failing = await (await connect()).lookUp("failing");
      const thrown = await failing.ask("throw").catch((error) => error);
      expect(thrown).toBeInstanceOf(RemoteError);
      expect(thrown).toMatchObject({
        name: "java.lang.IllegalStateException",
        message: "boom",
        stack: expect.stringContaining("Endpoints.scala"),
        cause: { name: "java.io.IOException", message: "root cause" },
        delivery: "handled",
      });
      await expect(failing.ask("sendFailure")).rejects.toMatchObject({
        name: "org.apache.spark.SparkException",
        message: "refused",
      });
      await expect(failing.ask("unserializable")).rejects.toMatchObject({
        name: "java.io.NotSerializableException",
      });
      await expect(failing.ask("something else")).rejects.toThrow("Unsupported message");
    });

    test("an ask to an endpoint that has stopped is known not to have run", async () => {
      const stoppable = await (await connect()).lookUp("stoppable");
      await stoppable.ask("stop");
      await expect(stoppable.ask("stop")).rejects.toMatchObject({
        code: "ENDPOINT_NOT_FOUND",
        delivery: "not-handled",
      });
    });

    test("an ask times out or is aborted, and the connection serves the next", async () => {
      const slow = await (await connect()).lookUp("slow");
      await expect(slow.ask("never", { timeoutMs: 200 })).rejects.toMatchObject({ code: "TIMEOUT" });
      const signal = AbortSignal.timeout(50);
      await expect(slow.ask("never", { signal })).rejects.toMatchObject({ code: "ABORTED" });
      expect(await slow.ask(10)).toBe(10);
    });

    test("a wrong UID fails an ask with the class and both UIDs, and a send only in the JVM's log", async () => {
      const fields = { x: jvm.int, y: jvm.long, label: jvm.string };
      const Stale = caseClass("Point", { className: "flintwire.live.Point", uid: 987n, fields });
      const echo = await (await connect({ classes: [Stale] })).lookUp("echo");
      const error = await echo.ask(point).catch((error) => error);
      expect(error).toMatchObject({ code: "UID_MISMATCH", delivery: "not-handled" });
      for (const part of [/flintwire\.live\.Point/, /\b987\b/, /\s1\b/]) expect(error.message).toMatch(part);

      const complaints = await spark.peer.complaintsDuring(async () => {
        echo.send(point);
        expect(await echo.ask("still here")).toBe("still here");
      });
      expect(complaints).toEqual([expect.stringMatching(/ERROR .*one-way message/)]);
    });

    test("a class that the JVM lacks fails only its own ask", async () => {
      const Absent = caseClass("Absent", { className: "flintwire.live.Absent", uid: 1n });
      const echo = await (await connect({ classes: [Absent] })).lookUp("echo");
      await expect(echo.ask({ type: "Absent" })).rejects.toThrow(/flintwire\.live\.Absent/);
      expect(await echo.ask("still here")).toBe("still here");
    });

    test.each([
      ["in client mode", {}],
      ["that listens", { port: 0 }],
    ])("the JVM calls back through the ref of an env %s", async (_kind, options) => {
      const { env, lookUp } = await connect(options);
      const local = env.setupEndpoint("local", { receiveAndReply: (message) => `${message} pong` });
      expect(await (await lookUp("callback")).ask(local)).toBe("ping pong");
    });

    test("a ref in a reply can be asked, and is the same peer", async () => {
      const { server, lookUp } = await connect();
      const values = await lookUp("values");
      const echo = await values.ask("ref");
      expect(echo.uri).toBe(server.uri("echo"));
      expect(echo.peer).toBe(values.peer);
      expect(await echo.ask("hello")).toBe("hello");
    });

    test("when the JVM's env shuts down, a pending ask fails and the disconnect is reported once", async () => {
      const { server, env, lookUp } = await connect();
      const events = watchNetwork(env);
      const slow = await lookUp("slow");
      const pending = slow.ask("never").catch((error) => error);
      await server.waitForEvent("waiting");
      await server.run("shutdown");
      expect(await pending).toMatchObject({ code: "CONNECTION_CLOSED", delivery: "unknown" });
      await expect(slow.ask(1)).rejects.toMatchObject({ code: "CONNECT_FAILED", delivery: "not-handled" });
      await eventually(() => events.map(({ type }) => type)).toEqual(["connected", "disconnected"]);
      for (const { peer } of events) expect(peer).toBe(slow.peer);
    });

    test("the JVM sees our address connect, and disconnect when we shut down", async () => {
      const { server, env, lookUp } = await connect({ port: 0 });
      const address = `127.0.0.1:${env.address.port}`;
      await lookUp("echo");
      await env.shutdown();
      await server.waitForEvent(`disconnected ${address}$`);
      const aboutUs = server.events.filter((event) => event.endsWith(address));
      expect(aboutUs).toEqual([`connected ${address}`, `disconnected ${address}`]);
    });

    test("a stock Master answers RequestMasterState", async () => {
      const master = new Jvm(await findSpark(version), {
        mainClass: "org.apache.spark.deploy.master.Master",
        args: ["--host", "127.0.0.1", "--port", "0", "--webui-port", "0"],
        properties: { "spark.master.rest.enabled": false },
      });
      onTestFinished(() => master.stop());
      const [, port] = await master.waitFor(/Starting Spark master at spark:\/\/127\.0\.0\.1:(\d+)/);
      const RequestMasterState = caseClass("RequestMasterState", {
        className: "org.apache.spark.deploy.DeployMessages$RequestMasterState$",
        uid: { "2.12": -6953120368494249720n, "2.13": 747665300976380874n },
      });
      const env = await nodeEnv({ classes: [RequestMasterState] });
      const ref = await env.setupEndpointRef(`spark://Master@127.0.0.1:${port}`);
      expect(await ref.ask({ type: "RequestMasterState" })).toMatchObject({
        className: "org.apache.spark.deploy.DeployMessages$MasterStateResponse",
        fields: { host: "127.0.0.1", port: Number(port), workers: [], activeApps: [] },
      });
    });
  });

  describe("Node as the server", () => {
    async function serve(role = "client", settings = {}) {
      return { client: await spark.env(role, settings), ...(await nodeServer({ classes })) };
    }

    test("is looked up, asked and sent to, and the JVM has nothing to complain of", async () => {
      const { client, env, uri } = await serve();
      const notes = [];
      env.setupEndpoint("notes", {
        receive: (note) => notes.push(note),
        receiveAndReply: () => notes.join(),
      });
      const complaints = await spark.peer.complaintsDuring(async () => {
        expect(await client.run("lookup", uri("notes"))).toBe("notes");
        await expect(client.run("lookup", uri("nobody"))).rejects.toThrow("RpcEndpointNotFoundException");
        for (const note of ["a", "b"]) await client.run("send", uri("notes"), note);
        expect(await client.run("ask", uri("notes"), "list")).toBe("a,b");
      });
      expect(complaints).toEqual([]);
    });

    test("reads the JVM's values, and replies with values that it finds equal", async () => {
      const { client, env, uri } = await serve();
      const received = [];
      env.setupEndpoint("sink", { receiveAndReply: (message) => received.push(plain(message)) });
      env.setupEndpoint("values", { receiveAndReply: (name) => BOTH_WAYS[name] });
      await client.run("lookup", uri("values"));
      for (const [name] of ALL_VALUES) await client.run("ask", uri("sink"), `@${name}`);
      expect(received).toEqual(ALL_VALUES.map(([, value]) => value));
      for (const name of Object.keys(BOTH_WAYS)) {
        expect(await client.run("askAndCompare", uri("values"), name, `@${name}`), name).toBe("true");
      }
      expect(await client.run("askAndCompare", uri("echo"), "@undeclared", "@undeclared")).toBe("true");
    });

    test.each(["string", "smallMap", "caseObject", "nestedCaseClass"])(
      "answers a JVM that asks without a lookup, and so has not shown its Scala line, with %s",
      async (name) => {
        const { client, env, uri } = await serve();
        env.setupEndpoint("values", { receiveAndReply: (name) => BOTH_WAYS[name] });
        expect(await client.run("askAndCompare", uri("values"), name, `@${name}`)).toBe("true");
      },
    );

    test("a handler table takes case classes by their type", async () => {
      const { client, env, uri } = await serve();
      env.setupEndpoint("table", { receiveAndReply: { Point: ({ label }) => label, Ping: () => "pong" } });
      expect(await client.run("ask", uri("table"), "@caseClass")).toBe("p");
      expect(await client.run("ask", uri("table"), "@caseObject")).toBe("pong");
      await expect(client.run("ask", uri("table"), "@nestedCaseClass")).rejects.toThrow(/Route/);
    });

    test("each failure reaches the JVM as an exception, on a connection that lives on", async () => {
      const { client, env, uri } = await serve();
      const events = watchNetwork(env);
      const failures = {
        throw() {
          throw new TypeError("boom", { cause: new Error("root cause") });
        },
        reject: () => Promise.reject(new Error("refused")),
        unencodable: () => () => {},
      };
      env.setupEndpoint("failing", { receiveAndReply: (kind) => failures[kind]() });
      await client.run("lookup", uri("failing"));
      const ask = (name, message) => expect(client.run("ask", uri(name), message)).rejects;
      await ask("failing", "throw").toThrow(/RuntimeException: .*boom.*root cause/s);
      await ask("failing", "reject").toThrow(/RuntimeException: .*refused/);
      await ask("failing", "unencodable").toThrow(/RuntimeException: .*function/);
      await ask("nobody", "hello").toThrow(/RuntimeException: .*Could not find nobody/);
      expect(await client.run("ask", uri("echo"), "still here")).toBe("still here");
      expect(events.map(({ type }) => type)).toEqual(["connected"]);
    });

    test("an endpoint on a thread echoes, calls back, throws, and outlives a crash", async () => {
      const { client, env } = await serve();
      const { uri } = env.setupIsolatedEndpoint("isolated", new URL("./isolated-echo.js", import.meta.url));
      await client.run("lookup", uri);
      for (const value of [
        "@long",
        "@bytes",
        "@largeMap",
        "@caseObject",
        "@nestedCaseClass",
        "@undeclared",
      ]) {
        expect(await client.run("askAndCompare", uri, value, value), value).toBe("true");
      }
      expect(await client.run("ask", uri, "@ref")).toBe("ping");
      await expect(client.run("ask", uri, "throw")).rejects.toThrow(/RuntimeException: .*boom/);
      await expect(client.run("ask", uri, "exit")).rejects.toThrow(/THREAD_CRASHED/);
      expect(await client.run("ask", uri, "again")).toBe("again");
    });

    test("a reply that comes too late times out in the JVM", async () => {
      const { client, env, uri } = await serve("client", { "spark.rpc.askTimeout": "1s" });
      let release = () => {};
      const released = new Promise((resolve) => {
        release = resolve;
      });
      env.setupEndpoint("slow", { receiveAndReply: () => released });
      await expect(client.run("ask", uri("slow"), "hello")).rejects.toThrow("RpcTimeoutException");
      release("late");
      await spark.peer.jvm.waitFor(/Ignoring response|Ignored message: late/);
    });

    test.each(["client", "server"])("calls back through the ref of a JVM %s", async (role) => {
      const { client, uri } = await serve(role);
      expect(await client.run("ask", uri("callback"), "@ref")).toBe("ping");
    });

    test("a ref in our reply can be asked", async () => {
      const { client, env, echo, uri } = await serve();
      env.setupEndpoint("directory", { receiveAndReply: () => echo });
      expect(await client.run("askThroughReply", uri("directory"), "echo", "hello")).toBe("hello");
    });

    test.each(["client", "server"])(
      "a JVM %s is one peer from its connect to its disconnect",
      async (role) => {
        const { client, env, uri } = await serve(role);
        const events = watchNetwork(env);
        const senders = [];
        env.setupEndpoint("who", { receiveAndReply: (_message, { sender }) => senders.push(sender) });
        await client.run("ask", uri("who"), "hello");
        await client.run("shutdown");
        await eventually(() => events.map(({ type }) => type)).toEqual(["connected", "disconnected"]);
        for (const { peer } of events) expect(peer).toBe(senders[0]);
        expect(senders[0].address).toEqual(
          role === "server" ? { host: "127.0.0.1", port: client.port } : undefined,
        );
      },
    );

    test("the JVM is told when we shut down", async () => {
      const { client, env, uri } = await serve();
      const address = `127.0.0.1:${env.address.port}`;
      await client.run("lookup", uri("echo"));
      await env.shutdown();
      await client.waitForEvent(`disconnected ${address}$`);
      expect(client.events).toEqual([`connected ${address}`, `disconnected ${address}`]);
    });
  });
});
