import { ByteWriter } from "../../common/bytes.js";
import type { TransportClient } from "../../transport/client.js";
import type { Backlog } from "../dispatch/backlog.js";
import { type Load, reaches, windowForSends } from "../dispatch/capacity.js";
import type { Inbox } from "../dispatch/inbox.js";
import type { InboxMessage, MessageSource } from "../dispatch/inbox-message.js";
import { Kind, protocolError, writeName } from "./protocol.js";

/** Credit also confirms a send, so a small amount is not kept for long. */
const CONFIRM_SENDS_MS = 20;
const CONFIRM_ASKS_MS = 1000;
/** A peer can name any number of endpoints, so all accounts that are not withheld are closed after this many. */
const MAX_UNSETTLED_ACCOUNTS = 16_384;
/** With the longest name on top, a record still fits the smallest frame that an env may be set to. */
const RECORD_BYTES = 2048;

const record = new ByteWriter(2 * RECORD_BYTES);

interface Account {
  readonly endpoint: string;
  messages: number;
  bytes: number;
  /** The inbox is crowded, so the sender must wait. */
  isWithheld: boolean;
  /** Where the last message went, which spares the next one a second lookup by name. */
  inbox: Inbox | undefined;
}

function isOwed({ messages }: Account): boolean {
  return messages > 0;
}

/** The credit that we owe a peer for each endpoint. It is paid as messages enter an inbox that has room. */
export class ReceiveCredit {
  readonly #client: TransportClient;
  readonly #window: Load;
  /** A quarter of what the sender may have unconfirmed. */
  readonly #dueAfterAsk: Load;
  readonly #dueAfterSend: Load;
  readonly #accounts = new Map<string, Account>();
  /** Those kept open at the last settlement, and those opened since. */
  #unsettledAccounts = 0;
  #timer: NodeJS.Timeout | undefined;
  #timerMs = Infinity;

  constructor(client: TransportClient, window: Load) {
    this.#client = client;
    this.#window = window;
    const bytes = window.bytes / 4;
    this.#dueAfterAsk = { messages: window.messages / 4, bytes };
    this.#dueAfterSend = { messages: windowForSends(window).messages / 4, bytes };
  }

  /** Call as a message arrives. Throws if the peer had no credit for it. */
  charge(endpoint: string, bytes: number): Account {
    const account = this.#accounts.get(endpoint) ?? this.#openAccount(endpoint);
    if (reaches(account, this.#window)) throw protocolError("a message beyond its credit");
    account.messages++;
    account.bytes += bytes;
    return account;
  }

  /** Call once the message is in its inbox, or has been handled or refused. */
  admitted(account: Account, inbox: Inbox | undefined, { source, wantsReply }: InboxMessage): void {
    account.inbox = inbox;
    if (account.isWithheld) return;
    if (inbox?.backlog.holdsBack(source)) {
      this.#withhold(account, inbox.backlog, source);
      return;
    }
    const isDue = reaches(account, wantsReply ? this.#dueAfterAsk : this.#dueAfterSend);
    if (isDue) this.#pay([account]);
    // Even an account that is paid must be closed in time, or it would keep a stopped endpoint in memory.
    this.#payWithin(wantsReply || isDue ? CONFIRM_ASKS_MS : CONFIRM_SENDS_MS);
  }

  /** Before a goodbye, so that the peer knows exactly what arrived. */
  payAll(): void {
    this.#pay([...this.#accounts.values()]);
  }

  close(): void {
    clearTimeout(this.#timer);
    this.#accounts.clear();
  }

  #openAccount(endpoint: string): Account {
    if (++this.#unsettledAccounts > MAX_UNSETTLED_ACCOUNTS) this.#settle(() => false);
    const account = { endpoint, messages: 0, bytes: 0, isWithheld: false, inbox: undefined };
    this.#accounts.set(endpoint, account);
    return account;
  }

  #withhold(account: Account, backlog: Backlog, source: MessageSource): void {
    account.isWithheld = true;
    backlog.whenRoom(source, () => {
      account.isWithheld = false;
      this.#pay([account]);
      this.#payWithin(CONFIRM_ASKS_MS);
    });
  }

  #payWithin(ms: number): void {
    if (ms >= this.#timerMs || !this.#client.isOpen) return;
    clearTimeout(this.#timer);
    this.#timerMs = ms;
    this.#timer = setTimeout(() => this.#settle(isOwed), ms).unref();
  }

  /**
   * Pays all that is not withheld, and closes those accounts, except the ones to `keep` until next time.
   * To open thousands of busy ones again each second would keep the collector busy too.
   */
  #settle(keep: (account: Account) => boolean): void {
    clearTimeout(this.#timer);
    this.#timerMs = Infinity;
    const payable = [...this.#accounts.values()].filter((account) => !account.isWithheld);
    this.#unsettledAccounts = 0;
    for (const account of payable) {
      if (keep(account)) this.#unsettledAccounts++;
      else this.#accounts.delete(account.endpoint);
    }
    this.#pay(payable);
    if (this.#unsettledAccounts > 0) this.#payWithin(CONFIRM_ASKS_MS);
  }

  #pay(accounts: readonly Account[]): void {
    for (const account of accounts) {
      if (account.messages === 0) continue;
      if (record.position === 0) record.u8(Kind.credit);
      writeName(record, account.endpoint);
      record.i32(account.messages);
      record.i32(account.bytes);
      account.messages = account.bytes = 0;
      if (record.position >= RECORD_BYTES) this.#sendRecord();
    }
    if (record.position > 0) this.#sendRecord();
  }

  #sendRecord(): void {
    this.#client.writeOneWay(record);
    record.reset();
  }
}
