import type { ByteWriter } from "../common/bytes.js";
import { RpcError } from "../common/errors.js";
import { Waiters } from "../common/waiting.js";
import type { Goodbye, Numbered } from "../flow/goodbye.js";
import {
  type Fragmenting,
  LARGEST_UNCUT_BYTES,
  type LaneKey,
  Scheduler,
  type Wire,
} from "../flow/scheduler.js";
import type { TransportClient } from "../transport/client.js";
import { FrameType } from "../wire/frames.js";

/** The kinds of lane, or queue for the link: our messages to an endpoint, an endpoint's replies, and a stream. */
export const LaneKind = { messages: "m", replies: "r", stream: "s" } as const;
type LaneKind = (typeof LaneKind)[keyof typeof LaneKind];

/** The scheduler's key for a queue. A stream's is its id alone, so that no string is built for each item. */
function keyOf(kind: LaneKind, name: string | number): LaneKey {
  return kind === LaneKind.stream ? name : kind + name;
}

/** With this many bytes unsent in the pipe, further frames are queued. */
const PIPE_BYTES = 1024 * 1024;
/** How many times `maxUnsentBytes` the unsent replies may reach, since running handlers cannot be held back. */
const REPLY_ALLOWANCE = 4;

/** A frame that waits for its turn. */
export interface QueuedFrame {
  readonly type: number;
  readonly idHigh: number;
  readonly idLow: number;
  readonly body: Buffer;
  readonly size: number;
  readonly message: Numbered | undefined;
}

/** How a dialect that has fragments writes them. */
export interface Fragments extends Fragmenting {
  write(frame: QueuedFrame, id: number, start: number, end: number): void;
}

/** Takes a connection's messages, replies and stream items through its scheduler to the transport. */
export class Transmitter implements Wire<QueuedFrame> {
  readonly scheduler: Scheduler<QueuedFrame>;
  /** Counts the writes of frames that had to wait, which shows that the peer is still reading. */
  progress = 0;
  readonly #client: TransportClient;
  readonly #goodbye: Goodbye;
  readonly #holdProcess: (held: boolean) => void;
  readonly #fragments: Fragments | undefined;
  readonly #idle = new Waiters();
  #isBusy = false;

  constructor(
    client: TransportClient,
    goodbye: Goodbye,
    holdProcess: (held: boolean) => void,
    fragments: Fragments | undefined,
  ) {
    this.#client = client;
    this.#goodbye = goodbye;
    this.#holdProcess = holdProcess;
    this.#fragments = fragments;
    this.scheduler = new Scheduler(this, fragments);
  }

  /** Whether the pipe can take more. A pipe that only copies to memory always can. */
  get hasRoom(): boolean {
    return this.#client.unsentBytes < PIPE_BYTES || this.#client.pipe.hasCheapWrites === true;
  }

  /** How many asks and sends have left the outbox, and are not yet wholly written. */
  get unwrittenMessages(): number {
    return this.scheduler.waiting.filter(({ message }) => message).length;
  }

  wantRoom(): void {
    this.#client.wantDrain();
  }

  /** Whether the named queue may write now. If not, `resume` is called with its name when its turn comes. */
  takeTurn(kind: LaneKind, name: string, resume: (name: string) => void): boolean {
    if (this.scheduler.isClear || this.scheduler.isTurnOf(kind + name)) return true;
    // An arrow function here would have V8 allocate for its variables at every call.
    this.scheduler.awaitTurn(kind + name, resume.bind(undefined, name));
    return false;
  }

  /** Writes a frame now or in its turn. It may take the body's memory. */
  transmit(
    kind: LaneKind,
    name: string | number,
    type: number,
    idHigh: number,
    idLow: number,
    body: ByteWriter,
    message?: Numbered,
  ): void {
    const { scheduler } = this;
    const size = body.position;
    if (!(scheduler.isClear || scheduler.isTurnOf(keyOf(kind, name))) || !scheduler.goesWhole(size)) {
      this.#push(keyOf(kind, name), { type, idHigh, idLow, body: body.take(), size, message });
      return;
    }
    if (message) this.#goodbye.number(message);
    this.#client.writeFrame(type, idHigh, idLow, body);
    scheduler.wrote(size);
  }

  /** Writes a send now or in its turn, without taking over `body`, which the caller keeps too. */
  transmitShared(endpoint: string, body: Buffer, message: Numbered): void {
    const frame = { type: FrameType.OneWayMessage, idHigh: 0, idLow: 0, body, size: body.length, message };
    this.#push(LaneKind.messages + endpoint, frame);
  }

  /** Writes a control record behind our waiting messages to an endpoint, so that it cannot overtake them. */
  transmitBehind(endpoint: string, record: ByteWriter): void {
    if (!this.scheduler.waitingIn(LaneKind.messages + endpoint)) this.#client.writeOneWay(record);
    else this.transmit(LaneKind.messages, endpoint, FrameType.OneWayMessage, 0, 0, record);
  }

  /** Throws if too many replies are unsent. Call this before a reply is encoded. */
  checkRoomForReply(): void {
    if (this.#hasRoomForReply) return;
    throw new RpcError(
      "OVERLOADED",
      `${this.scheduler.waitingBytes} bytes already wait for the caller to read them`,
    );
  }

  /** Writes a bounce, which returns a refused send to its sender. A large bounce waits its turn, like a reply. */
  transmitBounce(endpoint: string, record: ByteWriter): void {
    const takesTurns = record.position > LARGEST_UNCUT_BYTES && this.#client.isOpen && this.#hasRoomForReply;
    if (takesTurns) this.transmit(LaneKind.replies, endpoint, FrameType.OneWayMessage, 0, 0, record);
    else this.#client.writeOneWay(record);
  }

  /** Resolves when no frame waits for its turn. */
  async flushed(): Promise<void> {
    while (this.#isBusy) await this.#idle.wait();
  }

  write({ type, idHigh, idLow, body, message }: QueuedFrame): void {
    if (message) this.#goodbye.number(message);
    this.#client.writeSharedFrame(type, idHigh, idLow, undefined, body);
    this.progress++;
  }

  writeFragment(frame: QueuedFrame, id: number, start: number, end: number): void {
    if (frame.message && end === frame.size) this.#goodbye.number(frame.message);
    this.#fragments?.write(frame, id, start, end);
    this.progress++;
  }

  setBusy(isBusy: boolean): void {
    this.#isBusy = isBusy;
    this.#holdProcess(isBusy);
    if (!isBusy) this.#idle.wake();
  }

  get #hasRoomForReply(): boolean {
    const { waitingBytes } = this.scheduler;
    return waitingBytes === 0 || waitingBytes <= REPLY_ALLOWANCE * this.#client.maxUnsentBytes;
  }

  #push(lane: LaneKey, frame: QueuedFrame): void {
    if (this.#client.isOpen) this.scheduler.push(lane, frame);
  }
}
