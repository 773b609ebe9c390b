// The flow machines, joined as a connection joins them, over a link and a clock that a test drives.
import assert from "node:assert/strict";
import { inboxCapacity, shareOf } from "../../src/flow/capacity.js";
import { Goodbye } from "../../src/flow/goodbye.js";
import { InboxBudgets } from "../../src/flow/inbox-budget.js";
import { LinkWindow } from "../../src/flow/link-window.js";
import { reaches } from "../../src/flow/load.js";
import { Reassembly } from "../../src/flow/reassembly.js";
import { ReceiveCredit } from "../../src/flow/receive-credit.js";
import { Scheduler } from "../../src/flow/scheduler.js";
import { SendCredit } from "../../src/flow/send-credit.js";

export const KiB = 1024;
export const MiB = 1024 * KiB;
const MAX_MESSAGE_BYTES = 64 * MiB;
const PIPE_BYTES = MiB;
const FRAGMENT = new Uint8Array(64 * KiB);

export class DrivenClock {
  #now = 0;
  /** The earliest first. Those before `#next` have run. */
  #timers = [];
  #next = 0;

  now() {
    return this.#now;
  }

  after(ms, action) {
    const timer = { dueAt: this.#now + ms, action };
    let [low, high] = [this.#next, this.#timers.length];
    while (low < high) {
      const middle = (low + high) >> 1;
      if (this.#timers[middle].dueAt <= timer.dueAt) low = middle + 1;
      else high = middle;
    }
    // Most timers are the first or the last to fall due, and neither needs the others moved.
    if (low === this.#next && low > 0) this.#timers[--this.#next] = timer;
    else this.#timers.splice(low, 0, timer);
    return () => {
      timer.action = undefined;
    };
  }

  /** Without a time, it runs until nothing is left to happen. */
  run(ms = Infinity) {
    const end = this.#now + ms;
    for (let steps = 0; this.#timers[this.#next]?.dueAt <= end; steps++) {
      assert(steps < 5_000_000, "It never comes to rest");
      const { dueAt, action } = this.#timers[this.#next];
      this.#timers[this.#next++] = undefined;
      this.#now = dueAt;
      action?.();
    }
    if (end < Infinity) this.#now = end;
  }
}

/** One direction of a link. Its kernel takes any amount, as a large buffer nearly does. */
export class Link {
  isCut = false;
  #freeAt = 0;
  #lastArrival = 0;

  /** `hitch` gives a further delay for each write, which holds up those behind it too. */
  constructor(clock, { delayMs = 0.1, bytesPerSecond = 1024 * MiB, kernelBytes = 8 * MiB, hitch = () => 0 }) {
    Object.assign(this, { clock, delayMs, bytesPerMs: bytesPerSecond / 1000, kernelBytes, hitch });
  }

  get queuedBytes() {
    return Math.max(0, this.#freeAt - this.clock.now()) * this.bytesPerMs;
  }

  carry(bytes, arrive) {
    const now = this.clock.now();
    this.#freeAt = Math.max(this.#freeAt, now) + bytes / this.bytesPerMs;
    this.#lastArrival = Math.max(this.#lastArrival + 1e-6, this.#freeAt + this.delayMs + this.hitch());
    this.clock.after(this.#lastArrival - now, () => this.isCut || arrive());
  }
}

/** A serial endpoint that takes `workMs()` for each message. */
class Inbox {
  messages = 0;
  bytes = 0;
  peak = { messages: 0, bytes: 0 };
  #queue = [];
  #newest = new Map();
  #waiting = new Map();
  #isRunning = false;

  constructor(host, workMs) {
    Object.assign(this, { host, workMs });
  }

  holdsBack(sender) {
    return reaches(this, this.host.capacity.crowded) && this.#newest.has(sender);
  }

  whenRoom(sender, resume) {
    this.#waiting.set(sender, resume);
  }

  post(message, sender) {
    this.#queue.push({ message, sender });
    this.peak.messages = Math.max(this.peak.messages, ++this.messages);
    this.bytes += message.size;
    this.peak.bytes = Math.max(this.peak.bytes, this.bytes);
    if (reaches(this, this.host.capacity.crowded)) this.#newest.set(sender, message);
    if (!this.#isRunning) this.#runNext();
  }

  #runNext() {
    this.#isRunning = this.#queue.length > 0;
    if (!this.#isRunning) return;
    this.host.clock.after(this.workMs(), () => {
      const { message, sender } = this.#queue.shift();
      this.messages--;
      this.bytes -= message.size;
      this.host.handled.push(message);
      if (this.#newest.get(sender) === message) this.#newest.delete(sender);
      for (const [waiter, resume] of [...this.#waiting]) {
        if (!this.holdsBack(waiter) && this.#waiting.delete(waiter)) resume();
      }
      this.#runNext();
    });
  }
}

/** An env: its inboxes, and their budgets. */
export class Host {
  handled = [];
  inboxes = new Map();
  connections = 0;

  constructor(clock, { maxInboxMessages = 250_000, maxInboxBytes = 64 * MiB, workMs = () => 0 } = {}) {
    Object.assign(this, { clock, workMs });
    this.capacity = inboxCapacity({ maxInboxMessages, maxInboxBytes });
    this.budgets = new InboxBudgets(this.capacity.limit, clock);
  }

  inbox(name) {
    if (!this.inboxes.has(name)) this.inboxes.set(name, new Inbox(this, this.workMs));
    return this.inboxes.get(name);
  }
}

/** One end of a connection, with its outbox. Each message is a send, and gets a `fate` if it is lost. */
class End {
  isClosed = false;
  /** What the scheduler has let through. */
  bytesWritten = 0;
  goodbye = new Goodbye();
  #outbox = new Map();
  #reassembly = new Reassembly(MAX_MESSAGE_BYTES);
  #justLent;
  #awaitsDrain = false;

  constructor(host, link, ourShare, theirShare) {
    const { clock } = host;
    Object.assign(this, { host, link });
    this.window = new LinkWindow(clock, () => this.control((peer) => peer.#receiveMark()));
    this.scheduler = new Scheduler(this.#wire(), { window: this.window, maxBytes: MAX_MESSAGE_BYTES });
    this.outgoing = new SendCredit(theirShare, () => {}, {
      clock,
      link: this.window,
      borrow: (name, request) => {
        const arrive = (peer) => assert(peer.incoming.borrow(name, request), "a request was refused");
        if (this.scheduler.waitingIn(name)) this.write(name, { size: 32, arrive });
        else this.control(arrive);
      },
      resume: (name) => this.#flush(name),
    });
    const pay = ({ endpoint, messages, bytes }) =>
      this.control((peer) => peer.#receivePayment(endpoint, messages, bytes));
    const wire = {
      pay: (payments) => payments.forEach(pay),
      lend: (name, loan) => this.control((peer) => peer.#receiveLoan(name, loan)),
      recall: (name) => this.control((peer) => peer.outgoing.recalled(name)),
    };
    this.incoming = new ReceiveCredit(wire, clock, ourShare, host.budgets);
  }

  get queued() {
    return [...this.#outbox.values()].flat();
  }

  /** False means that the sender should wait for `onRoom`. */
  send(name, size, fields) {
    const message = { name, size, serial: 0, from: this, ...fields };
    message.arrive = (peer) => peer.#receiveMessage(message);
    if (this.#outbox.has(name)) this.#outbox.get(name).push(message);
    else if (!this.#tryWrite(message)) this.#outbox.set(name, [message]);
    return { message, hasRoom: !this.#outbox.has(name) };
  }

  /** A reply or a stream item, which needs no credit. */
  write(lane, record) {
    if (this.isClosed || this.goodbye.state === "said") return;
    if (!this.scheduler.isTurnOf(lane) || !this.scheduler.goesWhole(record.size))
      this.scheduler.push(lane, record);
    else {
      this.#carry(record.size, record);
      this.scheduler.wrote(record.size);
    }
  }

  control(arrive) {
    if (!this.isClosed) this.link.carry(16, () => this.peer.isClosed || arrive(this.peer));
  }

  sayGoodbye() {
    if (this.isClosed || !this.goodbye.say()) return;
    const { accepted } = this.goodbye;
    this.incoming.payAll();
    this.scheduler.clear();
    this.control((peer) => peer.#receiveGoodbye(accepted));
  }

  close() {
    if (this.isClosed) return;
    this.isClosed = true;
    this.incoming.close();
    this.scheduler.clear();
    this.outgoing.close((message) => {
      message.fate ??= this.goodbye.deliveryOf(message);
    });
    for (const message of this.queued) message.fate = "not-handled";
    this.#outbox.clear();
  }

  #wire() {
    const end = this;
    return {
      get hasRoom() {
        return end.link.queuedBytes < end.link.kernelBytes + PIPE_BYTES;
      },
      wantRoom() {
        if (end.#awaitsDrain) return;
        end.#awaitsDrain = true;
        const { queuedBytes, kernelBytes, bytesPerMs, clock } = end.link;
        clock.after((queuedBytes - kernelBytes) / bytesPerMs, () => {
          end.#awaitsDrain = false;
          end.scheduler.run();
        });
      },
      write: (record) => this.#carry(record.size, record),
      writeFragment: (record, id, start, stop) => {
        if (stop === record.size && record.name) this.goodbye.number(record);
        const arrive = (peer) => {
          const whole = peer.#reassembly.add(id, record.size, start, FRAGMENT.subarray(0, stop - start));
          assert.equal(whole?.length, stop === record.size ? record.size : undefined);
          if (whole) record.arrive(peer);
        };
        this.#carry(stop - start, { arrive });
      },
      setBusy() {},
    };
  }

  #carry(bytes, record) {
    if (record.name) this.goodbye.number(record);
    this.bytesWritten += bytes;
    this.link.carry(bytes, () => this.peer.isClosed || record.arrive(this.peer));
  }

  #tryWrite(message) {
    const { name, size } = message;
    if (this.isClosed || this.goodbye.state !== "open" || !this.outgoing.allows(name)) return false;
    if (name !== this.#justLent && !this.scheduler.isTurnOf(name)) {
      this.scheduler.awaitTurn(name, () => this.#flush(name));
      return false;
    }
    if (!this.outgoing.covers(name, size, true)) return false;
    this.outgoing.spend(name, size, message);
    this.write(name, message);
    return true;
  }

  #flush(name) {
    const lane = this.#outbox.get(name);
    while (lane?.length > 0 && this.#tryWrite(lane[0])) lane.shift();
    if (lane?.length === 0 && this.#outbox.delete(name)) this.host.clock.after(0, () => this.onRoom?.(name));
  }

  #receiveMessage(message) {
    const account = this.incoming.charge(message.name, message.size);
    assert(!this.incoming.isOverdrawn(account), "a message came without credit");
    if (!this.goodbye.accept()) {
      this.control(() => {
        message.fate = "not-handled";
      });
      this.incoming.payAll();
      return;
    }
    const inbox = this.host.inbox(message.name);
    inbox.post(message, this);
    this.incoming.admitted(account, inbox, this, false);
  }

  #receiveMark() {
    this.control((peer) => {
      assert(peer.window.receipt(), "a receipt came for no mark");
      peer.scheduler.run();
    });
  }

  #receivePayment(name, messages, bytes) {
    assert(this.outgoing.paid(name, messages, bytes), "more was paid than was sent");
    this.#flush(name);
  }

  #receiveLoan(name, loan) {
    assert(this.outgoing.lent(name, loan), "a loan came unasked");
    this.#justLent = name;
    this.#flush(name);
    this.#justLent = undefined;
  }

  #receiveGoodbye(lastAccepted) {
    assert(this.goodbye.heard(lastAccepted, this.outgoing.confirmed), "a goodbye miscounted");
    this.incoming.payAll();
    this.control((peer) => peer.close());
    this.close();
  }
}

export function connect(left, right, shape = {}) {
  const [a, b] = [left, right].map((host) => shareOf(host.capacity, ++host.connections));
  const ends = [
    new End(left, new Link(left.clock, shape), a, b),
    new End(right, new Link(left.clock, shape), b, a),
  ];
  [ends[0].peer, ends[1].peer] = [ends[1], ends[0]];
  return ends;
}

/** Sends for as long as there is room, and again whenever there is, until `count` have been sent. */
export function flood(end, name, size, count = Infinity) {
  let sent = 0;
  end.onRoom = () => {
    while (sent++ < count && end.send(name, size).hasRoom);
  };
  end.onRoom();
}
