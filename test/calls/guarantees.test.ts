import { readFileSync } from "node:fs";
import { RpcError, validated, valueType } from "flintwire";
import { expect, it } from "vitest";
import { z } from "zod";
import { ERROR_CODES } from "../../src/common/errors.js";
import { resolveSettings } from "../../src/env/options.js";
import { KiB, never } from "../support/endpoints.js";
import { createEnv, failureOf, proxyTo, recorder, uriOf } from "../support/envs.js";

const page = readFileSync(new URL("../../docs/guarantees.md", import.meta.url), "utf8");

/** The rows of every table that has a column called `key`, each keyed by its table's headings. */
function rowsWith(key) {
  const cells = (line) =>
    line
      .slice(1, -1)
      .split("|")
      .map((cell) => cell.trim().replaceAll("`", ""));
  return page.match(/(^\|.*\|\n)+/gm).flatMap((table) => {
    const [headings, _rule, ...rows] = table.trim().split("\n").map(cells);
    if (!headings.includes(key)) return [];
    return rows.map((row) => Object.fromEntries(headings.map((heading, i) => [heading, row[i]])));
  });
}

it("docs/guarantees.md has one row for each limit, with its default", async () => {
  const { limits: defaults } = await resolveSettings({});
  const numberIn = (text) => {
    const [amount, unit] = text.replaceAll(",", "").split(" ");
    return defaults[text] ?? Number(amount) * ({ KiB: 2 ** 10, MiB: 2 ** 20 }[unit] ?? 1);
  };
  const documented = rowsWith("Option").map((row) => [row.Option, numberIn(row.Default)]);
  const limits = Object.entries(defaults).filter(([, value]) => typeof value === "number");
  expect(documented.sort()).toEqual(limits.sort());
});

it("docs/guarantees.md has one row for each error code", () => {
  expect(rowsWith("Code").map((row) => row.Code)).toEqual(ERROR_CODES);
});

/** A server behind a proxy, and a client that has yet to dial it. `runs` has each ask whose handler began. */
async function setUp(options) {
  const runs = recorder();
  const recorded = (handler) => (message, context) => {
    runs.push(message);
    return handler(message, context);
  };
  const server = await createEnv({ port: 0, ...options.server });
  const handlers = {
    echo: recorded((message) => message),
    hang: recorded(never),
    unencodable: recorded(() => ({ callback() {} })),
    large: recorded(() => Buffer.alloc(64 * KiB)),
    typed: recorded(() => new URL("file:///a")),
    checked: validated(z.object({ n: z.number() }), recorded(never)),
  };
  const local = server.setupEndpoint("it", { receiveAndReply: handlers });
  const proxy = await proxyTo(server.address);
  const client = await createEnv(options.client);
  const ref = client.endpointRef(uriOf("it", proxy));
  /** Resolves, once its handler runs, with an ask that is never answered. */
  const hanging = async (askOptions, target = ref) => {
    const outcome = failureOf(target.ask({ type: "hang" }, askOptions));
    await runs.reach(1);
    return { outcome };
  };
  return { server, client, proxy, ref, local, runs, hanging };
}

const ask = (type, fields) => (scene) => failureOf(scene.ref.ask({ type, ...fields }));
const after = (prepare) => async (scene) => {
  await prepare(scene);
  return ask("echo")(scene);
};
const whileItRuns = (disturb) => async (scene) => {
  const controller = new AbortController();
  const { outcome } = await scene.hanging({ signal: controller.signal });
  await disturb({ ...scene, controller });
  return outcome;
};
const deny = () => Promise.reject(new RpcError("PERMISSION_DENIED", "No entry"));
const types = [
  valueType("URL", { is: (value) => value instanceof URL, encode: String, decode: (text) => new URL(text) }),
];
const small = { maxMessageBytes: 8 * KiB };

/** The code, its delivery, how to provoke it, and the envs' options. */
const FAILURES = [
  ["INVALID_OPTION", "not-handled", ({ ref }) => failureOf(ref.ask({ type: "echo" }, { timeoutMs: -1 }))],
  ["CONNECT_FAILED", "not-handled", after(({ server }) => server.shutdown())],
  [
    "AUTH_FAILED",
    "not-handled",
    ask("echo"),
    { server: { auth: { secret: "a", mode: "sasl" } }, client: { auth: { secret: "b", mode: "sasl" } } },
  ],
  ["CONNECTION_CLOSED", "unknown", whileItRuns(({ proxy }) => proxy.cut())],
  ["TIMEOUT", "unknown", async ({ hanging, local }) => (await hanging({ timeoutMs: 500 }, local)).outcome],
  [
    "TIMEOUT",
    "not-handled",
    async ({ client, server, ref }) => {
      await server.shutdown();
      return failureOf(
        client.endpointRef(ref.uri).ask({ type: "echo" }, { waitForPeer: true, timeoutMs: 50 }),
      );
    },
  ],
  [
    "ABORTED",
    "not-handled",
    ({ ref }) => failureOf(ref.ask({ type: "echo" }, { signal: AbortSignal.abort() })),
  ],
  ["ABORTED", "unknown", whileItRuns(({ controller }) => controller.abort())],
  [
    "OVERLOADED",
    "not-handled",
    (scene) => {
      // The first ask fills the outbox while the client dials, and no handler takes it.
      failureOf(scene.ref.ask({ type: "filler" }));
      return ask("echo")(scene);
    },
    { client: { maxOutboxMessages: 1 } },
  ],
  ["ENV_STOPPED", "not-handled", after(({ client }) => client.shutdown())],
  ["ENV_STOPPED", "unknown", whileItRuns(({ server }) => server.shutdown({ timeoutMs: 1 }))],
  ["ENDPOINT_NOT_FOUND", "not-handled", after(({ server, local }) => server.stop(local))],
  ["UNSUPPORTED_MESSAGE", "not-handled", ask("unheard of")],
  ["INVALID_MESSAGE", "not-handled", ask("checked", { n: "text" })],
  ["UNENCODABLE", "not-handled", ask("echo", { callback() {} })],
  ["UNENCODABLE", "handled", ask("unencodable")],
  ["UNDECODABLE", "not-handled", ask("echo", { url: new URL("file:///a") }), { client: { types } }],
  ["UNDECODABLE", "handled", ask("typed"), { server: { types } }],
  ["LIMIT_EXCEEDED", "not-handled", ask("echo", { bytes: Buffer.alloc(64 * KiB) }), { server: small }],
  ["LIMIT_EXCEEDED", "handled", ask("large"), { client: small }],
  ["PERMISSION_DENIED", "not-handled", ask("echo"), { server: { interceptors: [{ incoming: deny }] } }],
  [
    "NO_READY_MEMBER",
    "not-handled",
    ({ client, proxy }) =>
      failureOf(client.groupRef("absent", [`127.0.0.1:${proxy.port}`]).ask({ type: "echo" })),
  ],
];

it.each(FAILURES)("%s is %s as the page says, and that is true of the handler", async (...failure) => {
  const [code, delivery, provoke, options = {}] = failure;
  const scene = await setUp(options);
  expect(await provoke(scene)).toMatchObject({ code, delivery });
  const documented = rowsWith("Code").find((row) => row.Code === code).delivery;
  expect(documented.split(", ")).toContain(delivery);

  // After both shutdowns, no handler can still begin.
  await scene.client.shutdown({ timeoutMs: 100 });
  await scene.server.shutdown({ timeoutMs: 100 });
  expect(scene.runs.items).toHaveLength(delivery === "not-handled" ? 0 : 1);
});
