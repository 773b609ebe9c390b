import assert from "node:assert/strict";
import { subscribe, unsubscribe } from "node:diagnostics_channel";
import { once } from "node:events";
import { connect, createServer } from "node:net";
import { setImmediate as nextTurn } from "node:timers/promises";
import { caseClass, detached, jvm, RpcEnv, RpcError } from "../../build/modules/index.js";
import { FrameType } from "../../build/modules/wire/frames.js";
import { BODY_OFFSETS, sampleError } from "./corpus.js";
import { mutate } from "./mutate.js";

// Control and stream records mean something only on a live connection. So a real client's frames are
// recorded, and played to a real env again and again with a few of them damaged, lost, repeated or moved.

const HOST = "127.0.0.1";
/** A length that no frame can have. It makes the env hang up once it has read all before it. */
const FULL_STOP = Buffer.alloc(8);
const PATIENCE_MS = 30_000;

const classes = [
  caseClass("echo", { className: "fuzz.Echo", uid: 1n, fields: { value: jvm.any } }),
  caseClass("call", { className: "fuzz.Call", uid: 2n, fields: { ref: jvm.any } }),
];

async function* items(fails) {
  yield* [{ n: 1 }, Buffer.alloc(3000, 1), Uint8Array.of(2), { inner: (async function* () {})() }];
  if (fails) throw sampleError(Error);
}

async function drain(stream) {
  for await (const item of stream) if (item?.inner) await drain(item.inner);
}

const handlers = {
  echo: ({ value }) => value,
  upload: ({ stream }) => detached(drain(stream)),
  download: () => items(false),
  wait: (_, { signal }) => detached(once(signal, "abort")),
  call({ ref }, { sender }) {
    // A damaged ref could name any host, so only one that leads back over this socket is used.
    if (ref.peer !== sender || ref.address || sender.address) return;
    ref.send("unwanted");
    return detached(Promise.allSettled(["value", "thrown", "refused"].map((type) => ref.ask({ type }))));
  },
};

async function* unsendable() {
  yield () => {};
}

/** What the client does in each recording. */
const SPARK_SCENES = [
  async ({ ask, ref, back }) => {
    for (const n of [1, 2, 3])
      await ask({ type: "echo", value: new Map([["n", [n, back]]]) }, { metadata: { k: "v" } });
    ref.send({ type: "echo", value: "sent" });
  },
  ({ ask, back }) => ask({ type: "call", ref: back }),
];

/** Between them, these make every kind of record but the liveness clock's, which have no fields. */
const NATIVE_SCENES = [
  ...SPARK_SCENES,
  async ({ ask, ref, client }) => {
    await ask({ type: "echo", value: [ref, client.endpointRef(`spark://other@${HOST}:1`)] });
    await ask({ type: "wait" }, { timeoutMs: 20 });
  },
  ({ ask }) => ask({ type: "upload", stream: items(false) }),
  async ({ ask }) => {
    for (const stream of [items(true), unsendable()]) await ask({ type: "upload", stream });
  },
  async ({ ask }) => {
    await drain(await ask({ type: "download" }));
    for await (const _ of await ask({ type: "download" })) break;
  },
  // Past the listener's share and the link's window, so there is a loan, and there are fragments and marks.
  async ({ ask, ref }) => {
    ref.send({ type: "echo", value: Buffer.alloc(300_000) });
    await ask({ type: "echo", value: Buffer.alloc(270_000) });
  },
];

async function record(port, dialect, scene) {
  const chunks = [];
  const tap = createServer({ noDelay: true }, (near) => {
    const far = connect({ host: HOST, port, noDelay: true }).on("error", () => {});
    near.on("error", () => {}).on("data", (chunk) => chunks.push(chunk));
    near.pipe(far).pipe(near);
  });
  await once(tap.listen(0, HOST), "listening");
  const client = await RpcEnv.create({
    dialect,
    classes,
    scala: "2.13",
    maxMessageBytes: scene === NATIVE_SCENES.at(-1) ? 400_000 : 4096,
    streamWindowBytes: 1024,
  });
  const thrown = () => Promise.reject(sampleError(RangeError));
  const back = client.setupEndpoint("back", { receiveAndReply: { value: () => 1, thrown } });
  const ref = client.endpointRef(`spark://it@${HOST}:${tap.address().port}`);
  await scene({ client, ref, back, ask: (message, options) => ref.ask(message, options).catch(() => {}) });
  await client.shutdown();
  await once(tap.close(), "close");
  const frames = [];
  for (let rest = Buffer.concat(chunks); rest.length > 0; rest = rest.subarray(frames.at(-1).length)) {
    frames.push(rest.subarray(0, rest.readUInt32BE(4)));
  }
  return frames;
}

function damage(original, random) {
  const frames = [...original];
  for (let left = random.pick([1, 1, 2, 3]); left > 0 && frames.length > 0; left--) {
    const at = random.below(frames.length);
    const frame = frames[at];
    const bodyAt = BODY_OFFSETS[frame[8]];
    if (bodyAt && !random.oneIn(4)) {
      frames[at] = Buffer.concat([
        frame.subarray(0, bodyAt),
        mutate(frame.subarray(bodyAt), random, original),
      ]);
      frames[at].writeUInt32BE(frames[at].length, 4);
    } else {
      if (!random.oneIn(3)) frames.splice(at, 1);
      if (!random.oneIn(3)) frames.splice(random.between(1, frames.length), 0, frame);
    }
  }
  return frames;
}

/** An env remembers a peer's shapes, so each playing must seem to come from a new one. */
function withInstance(frame, serial) {
  const field = '"instance":"';
  const at = frame.indexOf(field);
  if (at < 0) return frame;
  const copy = Buffer.from(frame);
  copy.write(serial.toString(36).padStart(6, "0"), at + field.length);
  return copy;
}

/** A listening env, and the conversations to play to it. */
export class Listener {
  #env;
  #plays = 0;
  #reasons = [];
  #onDisconnected = ({ env, reason }) => env === this.#env && this.#reasons.push(reason);

  async start() {
    this.#env = await RpcEnv.create({
      port: 0,
      classes,
      scala: "2.13",
      streamWindowBytes: 1024,
      maxInboxBytes: 2 ** 20,
    });
    this.#env.setupEndpoint("it", { receive: { echo() {} }, receiveAndReply: handlers });
    subscribe("flintwire:disconnected", this.#onDisconnected);
  }

  async target(dialect, share) {
    const samples = [];
    for (const scene of dialect === "spark" ? SPARK_SCENES : NATIVE_SCENES) {
      samples.push(await record(this.#env.address.port, dialect, scene));
    }
    await this.#until(isIdle);
    return { share, samples, mutate: damage, parse: (frames) => this.#play(frames) };
  }

  async close() {
    unsubscribe("flintwire:disconnected", this.#onDisconnected);
    assert.equal((await this.#env.shutdown()).timedOut, false, "The env could not shut down");
  }

  /** Throws the reason if the env hung up early. */
  async #play(frames) {
    this.#plays++;
    this.#reasons = [];
    const socket = connect({ host: HOST, port: this.#env.address.port, noDelay: true, allowHalfOpen: true });
    const hungUp = new Promise((resolve) => socket.on("end", resolve).on("error", resolve).resume());
    const isOpen = () => socket.readyState === "open";
    await once(socket, "connect");
    // In step with the env, as a frame may answer what the one before it caused.
    for (const frame of frames) {
      if (!isOpen()) break;
      socket.write(withInstance(frame, this.#plays));
      // A reply ahead of any message is dropped and makes no peer, so there is no count of bytes to wait on.
      if (frame[8] === FrameType.RpcResponse && this.#env.stats().peers.length === 0) continue;
      await this.#until(({ peers: [peer], endpoints: [it] }) => {
        // A hello that looks like release 0.1's is refused, makes no peer, and leaves the socket open.
        if (!peer) return !isOpen() || socket.bytesRead > 0;
        return !isOpen() || (peer.bytesRead === socket.bytesWritten && it.queued === 0);
      });
    }
    socket.write(FULL_STOP);
    await hungUp;
    // A reset leaves no port in TIME_WAIT.
    if (!socket.destroyed) socket.resetAndDestroy();
    await this.#until(isIdle);
    const [reason] = this.#reasons;
    if (!reason) throw new RpcError("PROTOCOL_ERROR", "The env turned the first frame away");
    // The transport wraps whatever escapes a frame's handler, which would hide an untyped error.
    if (reason.code === "PROTOCOL_ERROR" && reason.cause) throw reason.cause;
    if (!/shut down|was idle|invalid frame length/.test(reason.message)) throw reason;
  }

  async #until(condition) {
    const giveUpAt = performance.now() + PATIENCE_MS;
    do {
      await nextTurn();
      if (performance.now() > giveUpAt) assert.fail(`The env is stuck: ${JSON.stringify(this.#env.stats())}`);
    } while (!condition(this.#env.stats()));
  }
}

function isIdle({ peers, endpoints: [it] }) {
  return peers.length + it.queued + it.running === 0;
}
