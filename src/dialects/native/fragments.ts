import { ByteReader, ByteWriter } from "../../common/bytes.js";
import { systemClock } from "../../common/clock.js";
import { LinkWindow } from "../../flow/link-window.js";
import { Reassembly } from "../../flow/reassembly.js";
import type { TransportClient } from "../../transport/client.js";
import { FrameType } from "../../wire/frames.js";
import type { Fragments, QueuedFrame } from "../transmitter.js";
import { protocolError, RecordKind } from "./protocol.js";

const record = new ByteWriter(32);

function startRecord(kind: number): ByteWriter {
  record.reset();
  record.u8(kind);
  return record;
}

/** Writes and reads the pieces of large frames, and the timing records that size the link's window. */
export class NativeFragments implements Fragments {
  readonly window: LinkWindow;
  readonly maxBytes: number;
  readonly arriving: Reassembly;
  readonly #client: TransportClient;

  constructor(client: TransportClient, ourMaxBytes: number, theirMaxBytes: number) {
    this.window = new LinkWindow(systemClock, () => client.writeOneWay(startRecord(RecordKind.mark)));
    this.maxBytes = theirMaxBytes;
    this.arriving = new Reassembly(ourMaxBytes);
    this.#client = client;
  }

  write({ type, idHigh, idLow, body, size }: QueuedFrame, id: number, start: number, end: number): void {
    const head = startRecord(RecordKind.fragment);
    head.u8(type);
    for (const field of [idHigh, idLow, id, size, start]) head.i32(field);
    this.#client.writeSharedFrame(FrameType.OneWayMessage, 0, 0, head, body.subarray(start, end));
  }

  /** Takes one fragment. If it completes a frame, the frame is handled as if it had come whole. */
  receive(fragment: ByteReader): void {
    const type = fragment.u8();
    const [idHigh, idLow] = [fragment.i32(), fragment.i32()];
    const [id, size, start] = [fragment.u32(), fragment.u32(), fragment.u32()];
    const isOneWay = type === FrameType.OneWayMessage;
    if (!isOneWay && type !== FrameType.RpcRequest && type !== FrameType.RpcResponse) {
      throw protocolError(`a fragment of a frame of type ${type}`);
    }
    const bytes = this.arriving.add(id, size, start, fragment.slice(fragment.remaining));
    if (!bytes) return;
    if (isOneWay && bytes[0] === RecordKind.fragment) throw protocolError("a fragment inside fragments");
    this.#client.receiveFrame(type, idHigh, idLow, ByteReader.owning(bytes));
  }

  receiveMark(): void {
    this.#client.writeOneWay(startRecord(RecordKind.receipt));
  }

  receiveReceipt(): void {
    if (!this.window.receipt()) throw protocolError("a receipt for no mark");
  }
}
