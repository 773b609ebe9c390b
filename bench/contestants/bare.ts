// The floor: a socket, a promise per call and batched writes. No timeouts, limits, dispatch or liveness.
// A frame is a u32 body length, a u32 call id, a kind byte and the body.
import { once } from "node:events";
import { type AddressInfo, createConnection, createServer, type Socket } from "node:net";
import { type Connection, HOST } from "./contestant.js";

const Kind = { STRING: 0, OBJECT: 1, BINARY: 2, SEND: 3, COUNT: 4 } as const;
const HEAD = 9;
const SLAB_BYTES = 64 * 1024;
/** Flushing part of a turn's frames lets both processes work at once. */
const FRAMES_PER_WRITE = 64;

class FrameWriter {
  readonly #socket: Socket;
  #slab = Buffer.allocUnsafeSlow(SLAB_BYTES);
  #start = 0;
  #end = 0;
  #frames = 0;

  constructor(socket: Socket) {
    this.#socket = socket;
  }

  write(id: number, kind: number, value: unknown): void {
    if (value instanceof Uint8Array) {
      this.#makeRoom(HEAD);
      this.#writeHead(value.length, id, kind);
      this.#socket.cork();
      this.flush();
      this.#socket.write(value);
      this.#socket.uncork();
      return;
    }
    const text = kind === Kind.OBJECT ? JSON.stringify(value) : (value as string);
    this.#makeRoom(HEAD + text.length * 3);
    const length = this.#slab.write(text, this.#end + HEAD);
    this.#writeHead(length, id, kind);
    this.#end += length;
    if (++this.#frames === 1) process.nextTick(this.flush);
    else if (this.#frames === FRAMES_PER_WRITE) this.flush();
  }

  readonly flush = (): void => {
    if (this.#end > this.#start) this.#socket.write(this.#slab.subarray(this.#start, this.#end));
    this.#start = this.#end;
    this.#frames = 0;
  };

  #makeRoom(bytes: number): void {
    if (this.#end + bytes <= SLAB_BYTES) return;
    this.flush();
    this.#slab = Buffer.allocUnsafeSlow(SLAB_BYTES);
    this.#start = this.#end = 0;
  }

  #writeHead(length: number, id: number, kind: number): void {
    this.#slab.writeUInt32BE(length, this.#end);
    this.#slab.writeUInt32BE(id, this.#end + 4);
    this.#slab[this.#end + 8] = kind;
    this.#end += HEAD;
  }
}

function readFrames(socket: Socket, onFrame: (id: number, kind: number, value: unknown) => void): void {
  let held: Buffer[] = [];
  let missing = 0;
  socket.on("data", (chunk: Buffer) => {
    held.push(chunk);
    missing -= chunk.length;
    if (missing > 0) return;
    const bytes = held.length === 1 ? chunk : Buffer.concat(held);
    let at = 0;
    while (at + HEAD <= bytes.length) {
      const end = at + HEAD + bytes.readUInt32BE(at);
      missing = end - bytes.length;
      if (missing > 0) break;
      const kind = bytes[at + 8] as number;
      onFrame(bytes.readUInt32BE(at + 4), kind, decode(kind, bytes, at + HEAD, end));
      at = end;
    }
    held = at === bytes.length ? [] : [bytes.subarray(at)];
  });
  socket.on("error", () => socket.destroy());
}

function decode(kind: number, bytes: Buffer, start: number, end: number): unknown {
  if (kind === Kind.BINARY) return bytes.subarray(start, end);
  const text = bytes.toString(undefined, start, end);
  return kind === Kind.OBJECT ? JSON.parse(text) : text;
}

export async function serve(): Promise<number> {
  let received = 0;
  const server = createServer({ noDelay: true }, (socket) => {
    const writer = new FrameWriter(socket);
    readFrames(socket, (id, kind, value) => {
      if (kind === Kind.SEND) received++;
      else if (kind === Kind.COUNT) writer.write(id, Kind.OBJECT, received);
      else writer.write(id, kind, value);
    });
  });
  await once(server.listen(0, HOST), "listening");
  return (server.address() as AddressInfo).port;
}

export async function connect(port: number): Promise<Connection> {
  const socket = createConnection({ host: HOST, port, noDelay: true });
  await once(socket, "connect");
  const writer = new FrameWriter(socket);
  // An id is an index that is used again, which is quicker than a Map.
  const pending: ((reply: never) => void)[] = [];
  const freeIds: number[] = [];
  readFrames(socket, (id, _kind, value) => {
    pending[id]?.(value as never);
    freeIds.push(id);
  });
  const call = <T>(kind: number, value: unknown): Promise<T> =>
    new Promise((resolve) => {
      const id = freeIds.pop() ?? pending.length;
      pending[id] = resolve;
      writer.write(id, kind, value);
    });
  return {
    echo: {
      string: (message) => call(Kind.STRING, message),
      object: (message) => call(Kind.OBJECT, message),
      binary: (message) => call(Kind.BINARY, message),
    },
    send: (text) => void writer.write(0, Kind.SEND, text),
    received: () => call(Kind.COUNT, ""),
  };
}
