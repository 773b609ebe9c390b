import { once } from "node:events";
import { connect } from "node:net";
import { setTimeout as sleep } from "node:timers/promises";
import { onTestFinished, vi } from "vitest";
import { CAPABILITIES } from "../../src/dialects/native/hello.js";
import { RecordKind } from "../../src/dialects/native/protocol.js";
import { deferred, mockServer, recorder } from "./envs.js";

export const KiB = 1024;
export const MiB = 1024 * KiB;

/** For `describe.each`: a name, and the client's options that select it. */
export const DIALECTS = [
  ["native", {}],
  ["Spark", { dialect: "spark" }],
];

export const range = (count) => Array.from({ length: count }, (_, i) => i);
export const never = () => new Promise(() => {});
export const inboxOf = (env, name = "it") => env.stats().endpoints.find((each) => each.name === name);
export const peerOf = (env) => env.stats().peers[0];

/** For state that no event announces. */
export async function until(condition) {
  const dueAt = performance.now() + 30_000;
  while (!condition()) {
    if (performance.now() > dueAt) throw new Error(`Never came true: ${condition}`);
    await sleep(2);
  }
}

/** Records each message in `seen`, and finishes none until `open()`. An ask is answered with its message. */
export function gatedEndpoint(extras = {}) {
  const gate = deferred();
  const seen = recorder();
  const handle = async (message) => {
    seen.push(message);
    await gate.promise;
    return message;
  };
  return { endpoint: { receive: handle, receiveAndReply: handle, ...extras }, seen, open: gate.resolve };
}

/** The reasons that `env` gives to onDisconnected. */
export function disconnectsOf(env) {
  const reasons = recorder();
  env.setupEndpoint("watcher", { onDisconnected: (_peer, reason) => reasons.push(reason) });
  return reasons;
}

export function recordingLogger() {
  const warnings = recorder();
  const record = (_fields, text) => warnings.push(text);
  return { warnings, logger: { debug() {}, warn: record, error: record } };
}

/** Fakes the three clocks, which all run on intervals. The result moves them on, with I/O in between. */
export function fakeClocks() {
  vi.useFakeTimers({ toFake: ["setInterval", "clearInterval"] });
  onTestFinished(() => void vi.useRealTimers());
  return async (ms) => {
    for (let left = ms; left > 0; left -= 1000) {
      vi.advanceTimersByTime(Math.min(left, 1000));
      await sleep(1);
    }
  };
}

// A peer that writes its own bytes, and so can break any rule.

const Frame = { request: 3, response: 4, failure: 5, oneWay: 9 };

const join = (...parts) => Buffer.concat(parts.map((part) => Buffer.from(part)));
const u16 = (n) => Buffer.of(n >> 8, n);
export const u32 = (n) => Buffer.of(n >>> 24, n >> 16, n >> 8, n);
const utf = (text) => join(u16(Buffer.byteLength(text)), text);
const frame = (type, fields, body) =>
  join(u32(0), u32(13 + fields.length + body.length), [type], fields, u32(body.length), body);
const requestId = (id) => join(u32(0), u32(id));

export const request = (id, body) => frame(Frame.request, requestId(id), body);
export const oneWay = (body) => frame(Frame.oneWay, [], Buffer.from(body));
export const JAVA_MAGIC = Buffer.from("aced0005", "hex");
const javaString = (text) => join(JAVA_MAGIC, [0x74], utf(text));
const packed = (text) => join([0xda], utf(text));
const asPayload = (content, encode) => (typeof content === "string" ? encode(content) : content);

/** In each dialect, `content` is a string or the bytes of a payload. */
export const native = {
  ask: (id, name, content) => request(id, join([0], utf(name), u32(0), [0, 0], asPayload(content, packed))),
  send: (name, content) => oneWay(join([0], utf(name), [0, 0], asPayload(content, packed))),
  credit: (name, messages, bytes) => oneWay(join([2], utf(name), u32(messages), u32(bytes))),
  loan: (name, messages, bytes) => oneWay(join([14], utf(name), u32(messages), u32(bytes))),
};
export const spark = {
  ask: (id, name, content) => request(id, join([0, 0], utf(name), asPayload(content, javaString))),
  send: (name, content) => oneWay(join([0, 0], utf(name), asPayload(content, javaString))),
};

let instances = 0;

function hello(fields) {
  const limits = { share: { messages: 2048, bytes: 4 * MiB }, maxMessageBytes: 128 * MiB, maxShapes: 0 };
  const identity = { version: 1, purpose: "rpc", instance: `raw-${++instances}`, dial: 1, route: 1 };
  return `flintwire ${JSON.stringify({ capabilities: CAPABILITIES, ...identity, ...limits, ...fields })}`;
}

/** Records the socket's frames, each with its `type`, `id` and `body`. It joins fragments, and answers marks. */
function framesOf(socket) {
  const frames = recorder();
  const pieces = new Map();
  const receiveOneWay = (body) => {
    if (body[0] === RecordKind.mark) return socket.write(oneWay([RecordKind.receipt]));
    if (body[0] !== RecordKind.fragment) return frames.push({ type: Frame.oneWay, body });
    const [id, serial, size, start] = [6, 10, 14, 18].map((at) => body.readUInt32BE(at));
    if (start === 0) pieces.set(serial, Buffer.alloc(size));
    const whole = pieces.get(serial);
    if (start + body.copy(whole, start, 22) === size) frames.push({ type: body[1], id, body: whole });
  };
  let pending = Buffer.alloc(0);
  socket.on("data", (chunk) => {
    pending = Buffer.concat([pending, chunk]);
    while (pending.length >= 8 && pending.length >= pending.readUInt32BE(4)) {
      const bytes = pending.subarray(0, pending.readUInt32BE(4));
      pending = pending.subarray(bytes.length);
      const type = bytes[8];
      if (type === Frame.oneWay) receiveOneWay(bytes.subarray(13));
      else frames.push({ type, id: bytes.readUInt32BE(13), body: bytes.subarray(21) });
    }
  });
  return frames;
}

export async function rawPeer(env) {
  const socket = connect({ host: "127.0.0.1", port: env.address.port, noDelay: true }).on("error", () => {});
  onTestFinished(() => void socket.destroy());
  const closed = new Promise((resolve) => socket.on("close", resolve));
  const frames = framesOf(socket);
  await once(socket, "connect");
  const findAnswer = (id) => frames.items.find((each) => each.id === id && each.type !== Frame.request);
  return {
    socket,
    frames,
    closed,
    write: (...all) => socket.write(Buffer.concat(all.flat())),
    /** The answer to a request, as text. */
    async answer(id) {
      while (!findAnswer(id)) await frames.reach(frames.items.length + 1);
      return findAnswer(id).body.toString("latin1");
    },
  };
}

const HELLO_ID = 0x7fff_ffff;

export const helloFrame = (fields) => spark.ask(HELLO_ID, "flintwire-hello", hello(fields));

export async function rawNativePeer(env, fields) {
  const peer = await rawPeer(env);
  peer.write(helloFrame(fields));
  await peer.answer(HELLO_ID);
  return peer;
}

/** For `describe.each`: a name, how to dial, and how to write messages. */
export const RAW_DIALECTS = [
  ["native", rawNativePeer, native],
  ["Spark", rawPeer, spark],
];

/** Answers each hello, and then only reads: it gives neither credit nor replies. */
export async function rawNativeServer(fields) {
  const links = recorder();
  const server = await mockServer(async (socket) => {
    const frames = framesOf(socket);
    const [{ id }] = await frames.reach(1);
    socket.write(frame(Frame.response, requestId(id), javaString(hello(fields))));
    links.push({ socket, frames });
  });
  return { ...server, links };
}
