import { defineEndpoint, detached, type Peer, type Ref, RpcEnv } from "flintwire";
import { env, is, uri } from "./support.js";

function counter(total = 0) {
  return defineEndpoint({
    receiveAndReply: { add: ({ n }: { n: number }) => (total += n) },
    receive: { reset: () => (total = 0) },
  });
}

const server = await RpcEnv.create({ port: 0 });
is<number>()(server.address.port);
await using client = await RpcEnv.create();
// @ts-expect-error An env without a port may have no address.
client.address.port;
// @ts-expect-error A misspelt option.
RpcEnv.create({ prot: 0 });

const ref = await client.setupEndpointRef<ReturnType<typeof counter>>(uri);
is<number>()(await ref.ask({ type: "add", n: 2 }, { timeoutMs: 500 }));
is<boolean>()(ref.send({ type: "reset" }));
// @ts-expect-error An unknown type.
ref.ask({ type: "ad", n: 2 });
// @ts-expect-error A field of the wrong type.
ref.ask({ type: "add", n: "2" });
// @ts-expect-error A missing field.
ref.ask({ type: "add" });
// @ts-expect-error An extra field.
ref.ask({ type: "add", n: 2, m: 3 });
// @ts-expect-error An extra field where there are none.
ref.send({ type: "reset", x: 1 });
// @ts-expect-error An ask of a one-way message.
ref.ask({ type: "reset" });
// @ts-expect-error A send of a message that has a reply.
ref.send({ type: "add", n: 2 });
// @ts-expect-error The wrong reply.
(await ref.ask({ type: "add", n: 2 })) satisfies string;
// @ts-expect-error A misspelt option.
ref.ask({ type: "add", n: 2 }, { timeout: 500 });

// @ts-expect-error A misspelt hook.
defineEndpoint({ receive: { a() {} }, onDisconected() {} });
// @ts-expect-error A message without an annotation is unknown.
defineEndpoint({ receive: { a: (message) => message.nope } });
// @ts-expect-error The factory was not called.
env.setupEndpoint("counter", counter);

// `type` picks the handler, so it cannot hold data.
defineEndpoint({ receive: { upload: (_: { type: "upload"; n: 1 }) => {} } });
// @ts-expect-error
defineEndpoint({ receive: { upload: (_: { type: "png" | "jpg" }) => {} } });
// @ts-expect-error
defineEndpoint({ receive: { upload: (_: { type: string }) => {} } });

const shapes = env.setupEndpoint(
  "shapes",
  defineEndpoint({
    receiveAndReply: {
      ping: () => "pong",
      who: (_, context) => context.sender.id,
      slow: ({ fast }: { fast: boolean }) => (fast ? Date.now() : detached(Promise.resolve(Date.now()))),
      later: async () => detached(Promise.resolve("text")),
      upload: ({ file }: { file: { type: string } }) => file.type,
      area: (_: { kind: "circle"; r: number } | { kind: "square"; side: number }) => 1,
      page: ({ limit = 10 }: { limit?: number }) => limit,
    },
  }),
);
is<string>()(await shapes.ask({ type: "ping" }));
is<string>()(await shapes.ask({ type: "who" }));
is<number>()(await shapes.ask({ type: "slow", fast: false }));
is<string>()(await shapes.ask({ type: "later" }));
is<string>()(await shapes.ask({ type: "upload", file: { type: "png" } }));
is<number>()(await shapes.ask({ type: "page" }));
shapes.ask({ type: "area", kind: "circle", r: 1 });
// @ts-expect-error A field of the other variant.
shapes.ask({ type: "area", kind: "circle", side: 1 });
// @ts-expect-error An extra field for a handler that ignores its message.
shapes.ask({ type: "who", x: 1 });
// @ts-expect-error It has no one-way messages.
shapes.send({ type: "ping" });

// One function takes every message.
const greeter = env.setupEndpoint(
  "greeter",
  defineEndpoint({ receiveAndReply: (name: string, { sender }) => name + sender.id }),
);
is<string>()(await greeter.ask("Ada"));
// @ts-expect-error
greeter.ask(1);

// A plain object is an endpoint too, even with hooks alone.
is<number>()(await env.setupEndpoint("plain", { receiveAndReply: (text: string) => text.length }).ask("hi"));
env.setupEndpoint("watcher", { onConnected: (peer) => is<Peer>()(peer) });

// One instance for each room, handed out by a lobby.
interface Member {
  receive: { said(message: { text: string }): void };
}

function room(name: string) {
  const members = new Map<Peer, Ref<Member>>();
  return defineEndpoint({
    receiveAndReply: { join: ({ me }: { me: Ref<Member> }, { sender }) => members.set(sender, me).size },
    receive: {
      say({ text }: { text: string }) {
        for (const member of members.values()) member.send({ type: "said", text: name + text });
      },
      leave(_, { sender, stop }) {
        if (members.delete(sender) && members.size === 0) stop();
      },
    },
    onDisconnected(peer, _reason, { stop }) {
      if (members.delete(peer) && members.size === 0) stop();
    },
  });
}

const lobby = env.setupEndpoint(
  "lobby",
  defineEndpoint({
    receiveAndReply: { open: ({ name }: { name: string }, { env }) => env.setupEndpoint(name, room(name)) },
  }),
);
const opened: Ref<ReturnType<typeof room>> = await lobby.ask({ type: "open", name: "a" });
opened.send({ type: "leave" });
// @ts-expect-error A missing field, through a ref that came in a reply.
opened.send({ type: "say" });

// An endpoint may be generic.
function cache<V>() {
  const entries = new Map<string, V>();
  return defineEndpoint({
    receiveAndReply: { get: ({ key }: { key: string }) => ({ value: entries.get(key) }) },
    receive: { put: ({ key, value }: { key: string; value: V }) => entries.set(key, value) },
  });
}

const hostCache = <V>() => env.setupEndpoint("cache", cache<V>());
const dates = hostCache<Date>();
dates.send({ type: "put", key: "now", value: new Date() });
is<Date | undefined>()((await dates.ask({ type: "get", key: "now" })).value);
// @ts-expect-error
dates.send({ type: "put", key: "now", value: 1 });
