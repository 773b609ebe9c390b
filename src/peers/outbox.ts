import type { Attempt } from "../calls/ask.js";
import type { PeerRoute } from "../calls/routing.js";
import { WaitingList, type WaitingTotal } from "../calls/waiting-list.js";
import { ShapeTable } from "../codec/index.js";
import type { EndpointAddress, RpcAddress } from "../common/address.js";
import { clockMs } from "../common/clock.js";
import { ifPossible, messageOf, RpcError, withDelivery } from "../common/errors.js";
import type { DeadLetters } from "../common/events.js";
import { familyPrefixOf } from "../common/family-name.js";
import type { Limits } from "../common/limits.js";
import type { Metadata } from "../common/ref.js";
import { quote } from "../common/text.js";
import { Wakeups } from "../common/wakeups.js";
import type { Connection, MessageQueue } from "../dialects/connection.js";
import { type Payloads, releaseStreams } from "../dialects/payloads.js";
import { Snapshot } from "../dialects/snapshot.js";
import { type Load, NO_LOAD, reaches } from "../flow/load.js";
import { OutboxMessage, type OutboxMessageDelegate } from "./outbox-message.js";
import { Redialler } from "./redialler.js";
import type { RemotePeer } from "./remote-peer.js";

export interface OutboxDelegate {
  readonly limits: Pick<Limits, "maxShapes" | "maxOutboxMessages" | "maxOutboxBytes" | "maxRedialDelayMs">;
  readonly payloads: Payloads;
  readonly letters: DeadLetters;
  /** Attaches a connection to the outbox, or rejects. */
  dial(outbox: Outbox, address: RpcAddress): Promise<void>;
  /** Called when the outbox starts or stops having messages queued. */
  setBusy(outbox: Outbox, isBusy: boolean): void;
  readonly stopReason: RpcError | undefined;
}

/** The key of the one queue that all endpoints use without a native connection. No endpoint has this name. */
const SHARED_QUEUE = "";
/** What may queue for a connection before `send` asks its caller to slow down. */
const DIALLING_ALLOWANCE: Load = { messages: 1024, bytes: 1024 * 1024 };

/** The messages that wait for one endpoint, or under `SHARED_QUEUE` for all endpoints. */
class EndpointQueue extends WaitingList<OutboxMessage> {
  readonly key: string;

  constructor(key: string, family: WaitingTotal | undefined) {
    super(family);
    this.key = key;
  }
}

/** The route to one address, or to one client-mode peer: one connection at a time, and messages in order. */
export class Outbox implements PeerRoute, MessageQueue, OutboxMessageDelegate {
  readonly address: RpcAddress | undefined;
  /** The object shapes (field lists, each sent as a number) that queued messages use. It outlives each connection. */
  readonly shapes: ShapeTable;
  peer: RemotePeer;
  lastFailure: RpcError | undefined;
  readonly #delegate: OutboxDelegate;
  readonly #queues = new Map<string, EndpointQueue>();
  /** What waits for all the keys of each family, by its prefix. */
  readonly #families = new Map<string, WaitingTotal>();
  readonly #awaitingRoom = new Wakeups<string>();
  #connection: Connection | undefined;
  #redialler: Redialler | undefined;

  constructor(delegate: OutboxDelegate, peer: RemotePeer) {
    this.address = peer.address;
    this.shapes = new ShapeTable(delegate.limits.maxShapes);
    this.peer = peer;
    this.#delegate = delegate;
  }

  get isActive(): boolean {
    return this.#connection !== undefined || this.#queues.size > 0;
  }

  get queued(): number {
    let total = 0;
    for (const queue of this.#queues.values()) total += queue.messages;
    return total;
  }

  hasDelegate(delegate: OutboxDelegate): boolean {
    return this.#delegate === delegate;
  }

  ask(ask: Attempt, message: unknown): boolean {
    const { target } = ask;
    const connection = this.#readyConnection(target);
    const heldBack = connection && writeAttempt(connection, ask, message, ask.timeoutMs);
    if (connection && !heldBack) return true;
    return this.#enqueue(target, heldBack ?? message, ask.metadata, ask) && this.#hasRoom(target.name);
  }

  send(target: EndpointAddress, message: unknown, metadata: Metadata | undefined): boolean {
    const connection = this.#readyConnection(target);
    const heldBack = connection?.writeSend(target, message, metadata);
    if (connection && !heldBack) return true;
    return this.#enqueue(target, heldBack ?? message, metadata) && this.#hasRoom(target.name);
  }

  whenRoom({ name }: EndpointAddress, resume: () => void): (() => void) | undefined {
    return this.#hasRoom(name) ? undefined : this.#awaitingRoom.add(name, resume);
  }

  /** Starts to send over a connection. A second connection is ignored, since switching would break the order. */
  attach(connection: Connection): void {
    if (this.#connection) return;
    connection.outbox = this;
    this.#connection = connection;
    this.lastFailure = undefined;
    this.#redialler?.succeeded();
    for (const message of this.#takeAll()) {
      const isGone = this.#readyConnection(message.target) && this.#passOn(connection, message);
      if (!isGone) this.#queueFor(message.target.name).push(message);
    }
    this.#review();
  }

  /** Stops using a connection. Messages that were never written wait for the next connection. */
  detach(connection: Connection, reason: RpcError): void {
    if (this.#connection !== connection) return;
    this.#connection = undefined;
    const spare = this.address ? undefined : this.peer.spareConnection;
    if (spare) {
      this.attach(spare);
      return;
    }
    if (!this.address) this.lastFailure = reason;
    // Fail the waiting asks now: dialling a frozen peer would keep them waiting a whole connectTimeoutMs more.
    if (reason.code === "PEER_UNRESPONSIVE")
      this.fail(reason, (each) => each.ask !== undefined && !each.waitsForPeer);
    if (this.#queues.size > 0) this.#connect();
  }

  flush(endpoint?: string): void {
    const connection = this.#connection;
    if (!connection || this.#queues.size === 0) return;
    for (const key of endpoint === undefined ? [...this.#queues.keys()] : [this.#queueKey(endpoint)]) {
      const queue = this.#queues.get(key);
      if (!queue) continue;
      this.#flushQueue(connection, queue);
      this.#queueShrunk(key);
    }
  }

  /** Fails the queued messages that `doomed` picks, and returns how many there were. */
  fail(reason: RpcError, doomed: (message: OutboxMessage) => boolean = () => true): number {
    const failed: OutboxMessage[] = [];
    for (const queue of this.#queues.values()) {
      for (const message of queue.takeAll()) {
        if (doomed(message)) failed.push(message);
        else queue.push(message);
      }
    }
    const error = withDelivery(reason, "not-handled");
    for (const message of failed) this.#drop(message, error);
    this.#review();
    return failed.length;
  }

  #readyConnection(target: EndpointAddress): Connection | undefined {
    const connection = this.#connection;
    if (!connection || (this.#queues.size > 0 && this.#queues.has(this.#queueKey(target.name))))
      return undefined;
    // Check `isOpen` too: a closed connection is still attached while loggers and abort listeners are told of it.
    return connection.client.isOpen && connection.canWrite(target.name) ? connection : undefined;
  }

  #queueKey(name: string): string {
    return this.#connection?.dialect === "native" ? name : SHARED_QUEUE;
  }

  #queueFor(name: string): EndpointQueue {
    const key = this.#queueKey(name);
    let queue = this.#queues.get(key);
    if (!queue) {
      const prefix = familyPrefixOf(key);
      if (prefix && !this.#families.has(prefix)) this.#families.set(prefix, { messages: 0, bytes: 0 });
      queue = new EndpointQueue(key, this.#families.get(prefix));
      this.#queues.set(key, queue);
      this.#delegate.setBusy(this, true);
    }
    return queue;
  }

  #hasRoom(name: string): boolean {
    return !this.#queues.has(name) && this.#sharedQueueHasRoom;
  }

  get #sharedQueueHasRoom(): boolean {
    const queue = this.#queues.get(SHARED_QUEUE);
    return !queue || (!this.#connection && !reaches(queue, DIALLING_ALLOWANCE));
  }

  #enqueue(target: EndpointAddress, value: unknown, metadata: Metadata | undefined, ask?: Attempt): boolean {
    // The deadline is fixed before the message is encoded, since encoding counts against the ask's time.
    const dueAt = ask ? clockMs() + ask.timeoutMs : Infinity;
    const snapshot = value instanceof Snapshot ? value : this.#delegate.payloads.snapshot(value, this.shapes);
    const message = new OutboxMessage(this, target, snapshot, metadata, ask, dueAt);
    const refusal = this.#refusal(message);
    if (refusal) {
      this.#drop(message, refusal);
      return false;
    }
    this.#queueFor(target.name).push(message);
    if (!this.#connection && this.address) this.#dialler(this.address).start(!message.waitsForPeer);
    return true;
  }

  #refusal({ target, waitsForPeer }: OutboxMessage): RpcError | undefined {
    if (this.#delegate.stopReason) return this.#delegate.stopReason;
    if (!this.#connection && !this.address && !(waitsForPeer && this.#mayDialUsAgain))
      return this.#unreachable();
    const { maxOutboxMessages: messages, maxOutboxBytes: bytes } = this.#delegate.limits;
    const family = this.#families.get(familyPrefixOf(target.name)) ?? NO_LOAD;
    // A family may queue twice what one key may, so that a flooded key leaves room for the others.
    const isFamilyFull = reaches(family, { messages: 2 * messages, bytes: 2 * bytes });
    if (!isFamilyFull && !reaches(this.#waitingFor(target.name), { messages, bytes })) return undefined;
    const text = `The outbox for ${quote(target.name)} at ${this.peer.id} is full (maxOutboxMessages, maxOutboxBytes)`;
    return new RpcError("OVERLOADED", `${text}. The message was not sent, and is safe to retry`);
  }

  /** Adds up an endpoint's own queue and the shared queue, so that reconnecting cannot double the limit. */
  #waitingFor(name: string): Load {
    const own = this.#queues.get(name);
    const shared = this.#queues.get(SHARED_QUEUE);
    if (!own || !shared) return own ?? shared ?? NO_LOAD;
    return { messages: own.messages + shared.messages, bytes: own.bytes + shared.bytes };
  }

  /** Whether the peer would be recognized if it dialled again. That needs an instance id. */
  get #mayDialUsAgain(): boolean {
    return this.peer.state.instance !== undefined;
  }

  #unreachable(): RpcError {
    const text = `The connection to ${this.peer.id} is closed, and it has no address to dial`;
    return new RpcError("CONNECTION_CLOSED", text, { cause: this.lastFailure });
  }

  #connect(): void {
    if (this.#delegate.stopReason) this.fail(this.#delegate.stopReason);
    else if (this.address) this.#dialler(this.address).start(true);
    else this.fail(this.#unreachable(), this.#mayDialUsAgain ? isImpatient : undefined);
  }

  #dialler(address: RpcAddress): Redialler {
    this.#redialler ??= new Redialler(
      () => this.#delegate.dial(this, address),
      (error) => {
        this.lastFailure = error;
        // Calls with `waitForPeer` keep waiting for a peer that is down, but not after a wrong secret or protocol.
        this.fail(error, error.code === "CONNECT_FAILED" ? isImpatient : undefined);
        return this.#queues.size > 0;
      },
      this.#delegate.limits.maxRedialDelayMs,
    );
    return this.#redialler;
  }

  #flushQueue(connection: Connection, queue: EndpointQueue): void {
    for (let message = queue.peek(); message; message = queue.peek()) {
      if (this.#connection !== connection || !connection.client.isOpen) return;
      if (!connection.canWrite(message.target.name) || !this.#passOn(connection, message)) return;
    }
  }

  /** Writes the message, or fails it. False if the connection holds it back, and it stays where it is. */
  #passOn(connection: Connection, message: OutboxMessage): boolean {
    const { ask, target, snapshot, metadata } = message;
    const leftMs = message.remainingMs;
    let failure: RpcError | undefined;
    try {
      if (!ask && connection.writeSend(target, snapshot, metadata)) return false;
      const isAwaited = ask && !ask.settled && leftMs > 0;
      if (isAwaited && writeAttempt(connection, ask, snapshot, leftMs)) return false;
    } catch (error) {
      failure = error instanceof RpcError ? error : new RpcError("UNENCODABLE", messageOf(error));
    }
    (message.list as EndpointQueue | undefined)?.remove(message);
    if (failure) this.#drop(message, failure);
    else if (leftMs <= 0) ask?.expire();
    return true;
  }

  #drop({ ask, target, snapshot }: OutboxMessage, error: RpcError): void {
    releaseStreams(snapshot.attachments, error);
    if (ask) {
      ask.reject(error);
      return;
    }
    const { payloads, letters } = this.#delegate;
    const message = ifPossible(() => payloads.restore(snapshot));
    letters.deadLetter({ direction: "outgoing", peer: this.peer, endpoint: target.name, message, error });
  }

  /** Empties all queues, oldest first: those left from a native connection, and then the shared queue. */
  #takeAll(): OutboxMessage[] {
    const all = [...this.#queues.values()].flatMap((queue) => queue.takeAll());
    this.#queues.clear();
    return all;
  }

  /** Drops the empty queues, and wakes the senders that now have room. */
  #review(): void {
    for (const [key, queue] of this.#queues) if (queue.messages === 0) this.#queues.delete(key);
    this.#wake(this.#awaitingRoom.keys());
  }

  withdraw(message: OutboxMessage): void {
    const queue = message.list as EndpointQueue | undefined;
    queue?.remove(message);
    if (queue) this.#queueShrunk(queue.key);
  }

  /** Tidies up after one queue has shrunk. It scans no others, since thousands may shrink at once. */
  #queueShrunk(key: string): void {
    if (this.#queues.get(key)?.messages === 0) this.#queues.delete(key);
    if (key !== SHARED_QUEUE) this.#wake([key]);
    else if (this.#sharedQueueHasRoom) this.#wake(this.#awaitingRoom.keys());
  }

  /** Wakes the senders to these endpoints if there is room, and reports the outbox idle if it is empty. */
  #wake(names: Iterable<string>): void {
    for (const name of names) {
      if (this.#hasRoom(name)) this.#awaitingRoom.wake(name);
    }
    if (this.#queues.size > 0) return;
    this.#redialler?.cancel();
    this.#delegate.setBusy(this, false);
  }
}

function isImpatient(message: OutboxMessage): boolean {
  return !message.waitsForPeer;
}

/** Writes an attempt to the connection. If the message has to wait, returns it as a Snapshot. */
function writeAttempt(
  connection: Connection,
  attempt: Attempt,
  message: unknown,
  timeoutMs: number,
): Snapshot | undefined {
  const { target, metadata, routed } = attempt;
  if (routed && !connection.hasRouting) {
    if (routed.idempotencyKey !== undefined) {
      const text = `Peer ${connection.peer.id} takes no idempotencyKey`;
      throw new RpcError("INVALID_OPTION", `${text}: it has an older release, or speaks the Spark dialect`);
    }
    // A peer without the "routing" capability does not answer a send, so the call ends when it is written.
    if (routed.isSend)
      return connection.writeSend(target, message, metadata) ?? void attempt.resolve(undefined);
  }
  return connection.writeAsk(target, message, metadata, attempt, timeoutMs);
}
