import { once } from "node:events";
import { readFileSync } from "node:fs";
import { connect } from "node:net";
import { onTestFinished } from "vitest";
import { ByteReader, ByteWriter } from "../../src/common/bytes.js";
import { readEnvelope, writeEnvelope } from "../../src/dialects/spark/envelope.js";
import { codecWith } from "../java/support.js";
import { mockServer, recorder } from "../support/envs.js";
import { collector, decode, encode } from "../wire/support.js";

// Peers that write their own frames, for what a well-behaved env would never send.

export const java = codecWith();

export function vectorsOf(version) {
  return JSON.parse(readFileSync(new URL(`../vectors/core-${version}.json`, import.meta.url), "utf8"));
}

/** The frame that this release of Spark was recorded sending. */
export function recorded(version, name) {
  const [frame] = decode(Buffer.from(vectorsOf(version).find((each) => each.name === name).hex, "hex"));
  return frame;
}

/** A request's body in the Spark dialect. Bytes are taken as they are, and anything else is serialized. */
export function requestBody(name, content) {
  const writer = new ByteWriter(64);
  writeEnvelope(writer, undefined, { name, address: undefined });
  writer.raw(Buffer.isBuffer(content) ? content : java.encode(content));
  return writer.toBuffer();
}

export function openRequest(body) {
  const reader = new ByteReader(body);
  return { name: readEnvelope(reader).name, payload: reader.copy(reader.remaining) };
}

export function onFrames(socket, listener) {
  const { decoder, messages } = collector();
  socket.on("data", (chunk) => {
    decoder.push(chunk);
    for (const frame of messages.splice(0)) listener(frame);
  });
}

export async function rawClient({ port }) {
  const socket = connect({ host: "127.0.0.1", port, noDelay: true }).on("error", () => {});
  onTestFinished(() => void socket.destroy());
  const closed = new Promise((resolve) => socket.on("close", resolve));
  const answers = recorder();
  onFrames(socket, (frame) => frame.header.type !== "OneWayMessage" && answers.push(frame));
  await once(socket, "connect");
  let asked = 0;
  return {
    socket,
    closed,
    send: (body) => socket.write(encode({ type: "OneWayMessage" }, body)),
    async ask(body) {
      const idLow = ++asked;
      socket.write(encode({ type: "RpcRequest", idHigh: 0, idLow }, body));
      return (await answers.reach(idLow))[idLow - 1];
    },
  };
}

/** Opens connections as `version` was recorded to. `answer` gives the frame that answers any other ask. */
export async function mockSpark(version, answer = () => undefined) {
  const requests = recorder();
  const ownCheck = openRequest(recorded(version, "rpc.verifier.request").data).payload;
  const uidAt = ownCheck.indexOf("CheckExistence") + "CheckExistence".length;
  const answerTo = ({ name, payload }) => {
    if (name === "flintwire-hello") return recorded(version, "rpc.unknownEndpoint.reply");
    if (name !== "endpoint-verifier") return answer({ name, payload });
    const canRead = payload.subarray(uidAt, uidAt + 8).equals(ownCheck.subarray(uidAt, uidAt + 8));
    return recorded(version, canRead ? "rpc.verifier.reply" : "rpc.uidMismatch.reply");
  };
  const server = await mockServer((socket) =>
    onFrames(socket, ({ header: { type, idHigh, idLow }, data }) => {
      const request = { type, ...openRequest(data) };
      requests.push(request);
      const frame = type === "RpcRequest" && answerTo(request);
      if (frame) socket.write(encode({ ...frame.header, idHigh, idLow }, frame.data));
    }),
  );
  return { ...server, requests };
}
