import type { RpcAddress } from "../common/address.js";
import { ByteReader } from "../common/bytes.js";
import { messageOf, RpcError } from "../common/errors.js";
import type { Peer } from "../common/ref.js";
import type { HandleExchange, Handles } from "../dialects/native/handles.js";
import type { Payloads } from "../dialects/payloads.js";
import { JavaObject } from "../java/index.js";
import type { ThreadPipe } from "../pipes/thread.js";
import { contentsOf, fillCopies, type JavaContents } from "./java-objects.js";
import { binaryOf, isBinary, memoryOf, typeOf } from "./transfer.js";

/** Refs and Java objects stay on the host. The guest gets a numbered copy, and sends back only the number. */
export interface Ticket {
  readonly ticket: number;
  readonly ref?: { readonly name: string; readonly address: RpcAddress | undefined; readonly peer: Peer };
  readonly java?: { readonly className: string; readonly blockData: Uint8Array };
}

export interface Tickets {
  describe(value: object): Ticket;
  restore(ticket: Ticket): object;
}

type Handle = Ticket | SharedArrayBuffer | { readonly type: string; readonly memory: ArrayBuffer };

export interface PostedHandles {
  readonly handles: readonly Handle[];
  readonly byteCount: number;
  /** The fields of the Java objects. They come apart because they may form cycles. */
  readonly java: { readonly bytes: Uint8Array; readonly handles: readonly Handle[] } | undefined;
}

/** Carries what cannot be bytes between a host and its guest. */
export class ThreadHandles implements HandleExchange {
  readonly #pipe: ThreadPipe;
  readonly #tickets: Tickets;
  readonly #payloads: Payloads;
  #arrived: Handles | undefined;

  constructor(pipe: ThreadPipe, tickets: Tickets, payloads: Payloads) {
    this.#pipe = pipe;
    this.#tickets = tickets;
    this.#payloads = payloads;
  }

  send(values: readonly object[]): number {
    const moved: ArrayBuffer[] = [];
    const describe = once((value: object): Handle => {
      if (!isBinary(value)) return value instanceof SharedArrayBuffer ? value : this.#tickets.describe(value);
      moved.push(memoryOf(value));
      return { type: typeOf(value), memory: moved.at(-1) as ArrayBuffer };
    });
    try {
      const handles = values.map(describe);
      const javaObjects = values.filter(
        (each) => each instanceof JavaObject && (describe(each) as Ticket).java,
      );
      const fields =
        javaObjects.length > 0 ? this.#payloads.snapshot(contentsOf(javaObjects), undefined) : undefined;
      const java = fields && { bytes: fields.bytes, handles: (fields.attachments as object[]).map(describe) };
      const byteCount = moved.reduce((sum, memory) => sum + memory.byteLength, 0);
      this.#pipe.postObject({ handles, byteCount, java } satisfies PostedHandles, [...new Set(moved)]);
      return byteCount;
    } catch (cause) {
      if (cause instanceof RpcError) throw cause;
      throw new RpcError("UNENCODABLE", `Cannot pass the message to a thread: ${messageOf(cause)}`, {
        cause,
      });
    }
  }

  take(): Handles | undefined {
    const arrived = this.#arrived;
    this.#arrived = undefined;
    return arrived;
  }

  receive({ handles, byteCount, java }: PostedHandles): void {
    const restore = once((handle: Handle): object => {
      if ("ticket" in handle) return this.#tickets.restore(handle);
      return "memory" in handle ? binaryOf(handle.type, handle.memory) : handle;
    });
    this.#arrived = { values: handles.map(restore), byteCount };
    if (!java) return;
    const fields = this.#payloads.codec.decode(
      new ByteReader(java.bytes),
      undefined,
      java.handles.map(restore),
    );
    fillCopies(fields as JavaContents);
  }
}

/** Gives the same result for the same object. Structured cloning keeps that identity across the pipe. */
function once<From, To>(convert: (from: From) => To): (from: From) => To {
  const results = new Map<From, To>();
  return (from) => results.get(from) ?? (results.set(from, convert(from)).get(from) as To);
}
