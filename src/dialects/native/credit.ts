import { type ByteReader, ByteWriter } from "../../common/bytes.js";
import { type Clock, systemClock } from "../../common/clock.js";
import type { KeepAlive } from "../../common/keep-alive.js";
import type { Limits } from "../../common/limits.js";
import type { InboxBudgets, LoanRequest } from "../../flow/inbox-budget.js";
import type { LinkWindow } from "../../flow/link-window.js";
import { exceeds, type Load } from "../../flow/load.js";
import { type CreditWire, type Payment, ReceiveCredit } from "../../flow/receive-credit.js";
import { type Lender, SendCredit } from "../../flow/send-credit.js";
import type { Connection } from "../connection.js";
import { protocolError, RecordKind, readName, writeName } from "./protocol.js";
import type { SentMessage } from "./sent.js";
import type { ValuesSetup } from "./values.js";

export interface CreditSetup {
  readonly keepAlive: KeepAlive;
  readonly limits: Pick<Limits, "maxMessageBytes">;
  /** The starting credit for each endpoint: `ourWindow` for our endpoints, and `theirWindow` for the peer's. */
  readonly ourWindow: Load;
  readonly theirWindow: Load;
  /** The source of extra credit for a peer that needs more than its window. A connection to a thread has none. */
  readonly budgets?: InboxBudgets | undefined;
}

/** The size at which a credit record is sent. With the longest name added, it still fits the smallest frame limit. */
const CREDIT_RECORD_BYTES = 2048;
const record = new ByteWriter(2 * CREDIT_RECORD_BYTES);

function startRecord(kind: number): ByteWriter {
  record.reset();
  record.u8(kind);
  return record;
}

function writeEntry(endpoint: string, ...loads: Load[]): void {
  writeName(record, endpoint);
  for (const { messages, bytes } of loads) {
    record.i32(messages);
    record.i32(bytes);
  }
}

function readLoad(reader: ByteReader): Load {
  return { messages: reader.u32(), bytes: reader.u32() };
}

/** One connection's credit both ways, and the records that carry it. */
export class NativeCredit implements CreditWire, Lender {
  readonly outgoing: SendCredit<SentMessage>;
  readonly incoming: ReceiveCredit;
  readonly link: LinkWindow | undefined;
  readonly knowsFamilies: boolean;
  readonly clock: Clock = systemClock;
  /** The endpoint that has just got extra credit. It writes out of turn, or the peer could take that back unused. */
  justLent: string | undefined;
  readonly #connection: Connection;
  readonly #largestNeed: Load;

  constructor(
    setup: CreditSetup & Pick<ValuesSetup, "theirLimits">,
    connection: Connection,
    link: LinkWindow | undefined,
  ) {
    const { ourWindow, theirWindow, budgets, keepAlive } = setup;
    this.outgoing = new SendCredit(theirWindow, keepAlive.toggle(), budgets && this);
    this.incoming = new ReceiveCredit(this, systemClock, ourWindow, budgets);
    this.link = link;
    this.knowsFamilies = setup.theirLimits.capabilities?.includes("families") ?? true;
    this.#largestNeed = { messages: 1, bytes: setup.limits.maxMessageBytes };
    this.#connection = connection;
  }

  pay(payments: readonly Payment[]): void {
    for (let next = 0; next < payments.length; ) {
      startRecord(RecordKind.credit);
      while (next < payments.length && record.position < CREDIT_RECORD_BYTES) {
        const payment = payments[next++] as Payment;
        writeEntry(payment.endpoint, payment);
      }
      this.#connection.client.writeOneWay(record);
    }
  }

  lend(endpoint: string, loan: Load): void {
    startRecord(RecordKind.loan);
    writeEntry(endpoint, loan);
    this.#connection.client.writeOneWay(record);
  }

  recall(endpoint: string): void {
    startRecord(RecordKind.recall);
    writeEntry(endpoint);
    this.#connection.client.writeOneWay(record);
  }

  borrow(endpoint: string, { need, wish }: LoanRequest): void {
    startRecord(RecordKind.borrow);
    writeEntry(endpoint, need, wish);
    this.#connection.transmitter.transmitBehind(endpoint, record);
  }

  resume(endpoint: string): void {
    this.#connection.outbox?.flush(endpoint);
  }

  /** Takes one of the peer's records about credit. A record of any other kind is ignored. */
  receive(kind: number, body: ByteReader): void {
    if (kind === RecordKind.credit) this.#receivePayments(body);
    else if (kind === RecordKind.borrow) this.#receiveBorrow(body);
    else if (kind === RecordKind.loan) this.#receiveLoan(body);
    else if (kind === RecordKind.recall) this.#receiveRecall(body);
  }

  #receivePayments(body: ByteReader): void {
    while (body.remaining > 0) {
      const endpoint = readName(body);
      if (!this.outgoing.paid(endpoint, body.u32(), body.u32())) {
        throw protocolError("credit for messages that were not sent");
      }
      this.resume(endpoint);
    }
  }

  #receiveBorrow(body: ByteReader): void {
    const [endpoint, need, wish] = [readName(body), readLoad(body), readLoad(body)];
    if (!exceeds(need, this.#largestNeed) && this.incoming.borrow(endpoint, { need, wish })) return;
    throw protocolError("a request for a loan that it may not make");
  }

  #receiveLoan(body: ByteReader): void {
    const endpoint = readName(body);
    if (!this.outgoing.lent(endpoint, readLoad(body))) throw protocolError("a loan that was not asked for");
    this.justLent = endpoint;
    this.resume(endpoint);
    this.justLent = undefined;
  }

  #receiveRecall(body: ByteReader): void {
    this.outgoing.recalled(readName(body));
  }
}
