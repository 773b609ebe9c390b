import { readFileSync } from "node:fs";
import { describe, expect, it } from "vitest";
import { decode, encode } from "./support.js";

const id = { idHigh: 0x01020304, idLow: 0x05060708 };
const chunk = { streamId: 1234567890123n, chunkIndex: 2 };
const streamId = "/files/a.txt";

/** What each vector's `about` says, as a header and the text of its payload or body. */
const described = {
  "frame.ChunkFetchRequest": [chunk],
  "frame.ChunkFetchSuccess": [chunk, "chunk"],
  "frame.ChunkFetchFailure": [{ ...chunk, error: "no chunk" }],
  "frame.RpcRequest": [id, "ping"],
  "frame.RpcRequest.empty": [{ idHigh: -1, idLow: -1 }],
  "frame.RpcResponse": [id, "pong"],
  "frame.RpcFailure": [{ ...id, error: "bad \0\u{1F600}" }],
  "frame.StreamRequest": [{ streamId }],
  "frame.StreamResponse": [{ streamId, byteCount: 5 }, "hello"],
  "frame.StreamFailure": [{ streamId, error: "gone" }],
  "frame.OneWayMessage": [{}, "note"],
  "frame.UploadStream": [{ ...id, meta: Buffer.from("meta"), byteCount: 7 }, "payload"],
  "frame.MergedBlockMetaRequest": [{ ...id, appId: "app-1", shuffleId: 3, shuffleMergeId: 4, reduceId: 5 }],
  "frame.MergedBlockMetaSuccess": [{ ...id, numChunks: 2 }, "maps"],
  "stream.file.request": [{ streamId: "/files/hello.txt" }],
  "stream.file.reply": [{ streamId: "/files/hello.txt", byteCount: 6 }, "hello\n"],
  "stream.empty.request": [{ streamId: "/files/empty" }],
  "stream.empty.reply": [{ streamId: "/files/empty", byteCount: 0 }],
  "stream.escaped.request": [{ streamId: "/files/a b%.txt" }],
  "stream.escaped.reply": [{ streamId: "/files/a b%.txt", byteCount: 3 }, "odd"],
  "stream.directory.request": [{ streamId: "/dir/sub/b.txt" }],
  "stream.directory.reply": [{ streamId: "/dir/sub/b.txt", byteCount: 3 }, "bbb"],
  "stream.absent.request": [{ streamId: "/files/absent" }],
  "stream.absent.reply": [{ streamId: "/files/absent", error: "Stream '/files/absent' was not found." }],
};

describe.each(["3.5.5", "4.1.2"])("frames recorded from Spark %s", (version) => {
  const all = JSON.parse(readFileSync(new URL(`../vectors/core-${version}.json`, import.meta.url), "utf8"));
  const named = (pattern) => all.filter(({ name }) => pattern.test(name));

  it.each(named(/^(frame|stream)\./))("$name decodes to what it describes", ({ name, about, hex }) => {
    const [fields, text = ""] = described[name];
    const type = name.startsWith("frame.") ? name.split(".")[1] : about.split(";")[0];
    expect(decode(Buffer.from(hex, "hex"))).toEqual([
      { header: { type, ...fields }, data: Buffer.from(text) },
    ]);
  });

  it.each(named(/^rpc\./))("$name has the type, id and error that it describes", ({ about, hex }) => {
    const [{ header, data }] = decode(Buffer.from(hex, "hex"));
    expect(header.type).toBe(/^\w+/.exec(about)[0]);
    if (header.type !== "OneWayMessage") {
      const requestId = (BigInt(header.idHigh) << 32n) | BigInt(header.idLow >>> 0);
      expect(String(requestId)).toBe(/requestId (-?\d+)/.exec(about)[1]);
    }
    if (header.type === "RpcFailure") expect(about).toContain(`error: ${header.error.split("\n")[0]}`);
    else if (header.type === "RpcResponse") expect(data.toString("hex", 0, 4)).toBe("aced0005");
    else expect(data.toString("latin1")).toContain(/name '([^']+)'/.exec(about)[1]);
  });

  it.each(named(/^(frame|stream|rpc)\./))("$name encodes back byte for byte", ({ hex }) => {
    const [{ header, data }] = decode(Buffer.from(hex, "hex"));
    expect(encode(header, data).toString("hex")).toBe(hex);
  });
});
