import { subscribe } from "node:diagnostics_channel";
import type * as Flintwire from "flintwire";
import type { CaseClass, GroupRef, Ref, RpcEnvOptions } from "flintwire";
import { type Connection, HOST, type Setup } from "./contestant.js";
import { CALL_TIMEOUT_MS, type Fleet } from "./fleet.js";

type Library = typeof Flintwire;

const load = ({ build = "flintwire" }: Setup): Promise<Library> => import(build);

function taskStatus({ caseClass, jvm }: Library): CaseClass {
  return caseClass("TaskStatus", {
    className: "org.apache.spark.bench.TaskStatus",
    uid: 1n,
    fields: {
      taskId: jvm.int,
      executorId: jvm.string,
      host: jvm.string,
      state: jvm.string,
      progress: jvm.double,
      speculative: jvm.boolean,
    },
  });
}

function optionsFor(library: Library, { env, hooks }: Setup): RpcEnvOptions {
  if (env?.dialect === "spark") return { ...env, classes: [taskStatus(library)] };
  if (hooks === "interceptor") {
    return { interceptors: [{ outgoing: (_call, next) => next(), incoming: (_call, next) => next() }] };
  }
  if (hooks === "idle") {
    const ignore = (): void => {};
    for (const channel of ["flintwire:dead-letter", "flintwire:slow-handler"]) subscribe(channel, ignore);
    const logger = { debug: ignore, warn: ignore, error: ignore };
    return { interceptors: [], logger, onDeadLetter: ignore, serveStats: true };
  }
  return env ?? {};
}

export async function serve(setup: Setup): Promise<number> {
  const library = await load(setup);
  const { defineEndpoint, RpcEnv } = library;
  const listening = setup.path ? { path: setup.path } : { port: 0 };
  const env = await RpcEnv.create({ ...optionsFor(library, setup), ...listening });
  const echo: (message: unknown) => unknown = setup.asyncHandler
    ? async (message: unknown) => message
    : (message: unknown) => message;
  for (let i = 0; i < (setup.endpoints ?? 1); i++) {
    env.setupEndpoint(`echo-${i}`, defineEndpoint({ receiveAndReply: echo }));
  }
  let received = 0;
  const receive: () => unknown = setup.asyncHandler ? async () => received++ : () => received++;
  env.setupEndpoint("sink", defineEndpoint({ receive, receiveAndReply: () => received }));
  return env.address?.port ?? 0;
}

function byKeys(group: GroupRef): (message: unknown) => Promise<unknown> {
  const keys = Array.from({ length: 1000 }, (_, i) => `user-${i}`);
  let next = 0;
  return (message) => group.forKey(keys[next++ % keys.length] as string).ask(message);
}

export async function connect(port: number, setup: Setup): Promise<Connection> {
  const library = await load(setup);
  const env = await library.RpcEnv.create(optionsFor(library, setup));
  const address = setup.path ? `unix:${setup.path}` : `${HOST}:${port}`;
  const lookUp = (name: string): Promise<Ref> => env.setupEndpointRef(`spark://${name}@${address}`);
  const sink = await lookUp("sink");
  const refs = await Promise.all(Array.from({ length: setup.endpoints ?? 1 }, (_, i) => lookUp(`echo-${i}`)));
  const dialect = env.stats().peers[0]?.dialect;
  if (dialect !== (setup.env?.dialect ?? "native")) throw new Error(`The connection speaks ${dialect}`);
  let next = 0;
  const options = setup.signal ? { signal: new AbortController().signal } : undefined;
  const inTurn = <T>(message: T): Promise<T> => {
    if (next === refs.length) next = 0;
    return (refs[next++] as Ref).ask(message, options) as Promise<T>;
  };
  const group = setup.group && env.groupRef("echo", refs);
  const echo = (group ? (setup.group === "keys" ? byKeys(group) : group.ask) : inTurn) as typeof inTurn;
  return {
    echo: { string: echo, object: echo, binary: echo },
    send: (text) => (sink.send(text) ? undefined : sink.drained()),
    received: () => sink.ask("count") as Promise<number>,
  };
}

export const fleet: Fleet = {
  async serve(port, handle) {
    const env = await (await load({})).RpcEnv.create({ port });
    env.setupEndpoint("echo", { concurrency: Infinity, receiveAndReply: handle });
    return { port: env.address.port, stop: () => env.shutdown() };
  },
  async connect(ports) {
    const env = await (await load({})).RpcEnv.create({ askTimeoutMs: CALL_TIMEOUT_MS });
    const group = env.groupRef(
      "echo",
      ports.map((port) => `${HOST}:${port}`),
    );
    return (text) => group.ask(text) as Promise<string>;
  },
};
