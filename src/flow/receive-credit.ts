import type { Clock } from "../common/clock.js";
import { familyPrefixOf } from "../common/family-name.js";
import { MAX_SENDS_IN_WINDOW } from "./capacity.js";
import { familyDueAt } from "./family-window.js";
import { type Borrower, type InboxBudgets, type LoanRequest, MAX_LOANS } from "./inbox-budget.js";
import { exceeds, type Load, loadOf, NO_LOAD, reaches } from "./load.js";

/** How soon the credit for sends is returned. It is soon, because that also tells the sender that they arrived. */
const CONFIRM_SENDS_MS = 20;
const CONFIRM_ASKS_MS = 1000;
/** With this many endpoints tracked, their credit is returned and they are forgotten. A peer can name any number. */
const MAX_UNSETTLED_ACCOUNTS = 16_384;

/** The inbox that took a message, as far as credit needs to know it. */
export interface Backpressure<Sender> {
  /** Whether the sender should wait. */
  holdsBack(sender: Sender): boolean;
  whenRoom(sender: Sender, resume: () => void): unknown;
}

export interface Payment extends Load {
  readonly endpoint: string;
}

/** Writes the credit records of a receiver: to return credit, to grant extra credit, and to ask for the extra back. */
export interface CreditWire {
  pay(payments: readonly Payment[]): void;
  lend(endpoint: string, loan: Load): void;
  recall(endpoint: string): void;
}

/** What a sender may have unconfirmed at one endpoint, and the amounts at which its credit is returned at once. */
interface Thresholds {
  readonly window: Load;
  readonly dueAfterAsk: Load;
  readonly dueAfterSend: Load;
}

function thresholdsOf(share: Load, loan: Load): Thresholds {
  const window = loadOf((unit) => share[unit] + loan[unit]);
  const dueAfterAsk = loadOf((unit) => window[unit] / 4);
  const sends = Math.min(share.messages, MAX_SENDS_IN_WINDOW) + loan.messages;
  return { window, dueAfterAsk, dueAfterSend: { messages: sends / 4, bytes: dueAfterAsk.bytes } };
}

interface Account {
  readonly endpoint: string;
  /** The endpoint is one key of a family. */
  readonly isKey: boolean;
  messages: number;
  bytes: number;
  thresholds: Thresholds;
  /** Whether the credit is kept back, so that the sender waits, because the inbox has a long backlog. */
  isWithheld: boolean;
  /** Whether a message has come since `#settle` last ran. */
  isActive: boolean;
  loan: Loan | undefined;
}

interface Loan {
  state: "asked" | "lent" | "recalled";
  /** The request for extra credit, while it waits for the endpoint's owed credit to be returned. */
  request: LoanRequest | undefined;
  giveBack: (() => void) | undefined;
}

/** The credit that we owe a peer for each endpoint. It is returned as messages enter an inbox that has room. */
export class ReceiveCredit {
  readonly #wire: CreditWire;
  readonly #clock: Clock;
  readonly #budgets: InboxBudgets | undefined;
  readonly #thresholds: Thresholds;
  readonly #accounts = new Map<string, Account>();
  /** The credit owed for the keys of all families, and the keys whose credit may be ready to return. */
  readonly #owedForKeys = { messages: 0, bytes: 0 };
  readonly #owedKeys = new Set<Account>();
  readonly #keysDueAt: Load;
  /** How many endpoints' accounts `#settle` last kept open, plus those opened since. */
  #unsettledAccounts = 0;
  #loans = 0;
  #cancelTimer: (() => void) | undefined;
  #timerMs = Infinity;
  #isClosed = false;

  /** `window` is the peer's fixed credit for each endpoint. With `budgets`, the peer can ask for more. */
  constructor(wire: CreditWire, clock: Clock, window: Load, budgets?: InboxBudgets) {
    this.#wire = wire;
    this.#clock = clock;
    this.#budgets = budgets;
    this.#thresholds = thresholdsOf(window, NO_LOAD);
    this.#keysDueAt = familyDueAt(window);
  }

  /** Adds an arriving message to its endpoint's account, the tally of credit that we owe the peer. */
  charge(endpoint: string, bytes: number): Account {
    const account = this.#accounts.get(endpoint) ?? this.#openAccount(endpoint);
    account.messages++;
    account.bytes += bytes;
    account.isActive = true;
    if (account.isKey) {
      if (account.messages === 1) this.#owedKeys.add(account);
      this.#owedForKeys.messages++;
      this.#owedForKeys.bytes += bytes;
    }
    return account;
  }

  /** Whether the peer lacked the credit for the message just charged. */
  isOverdrawn(account: Account): boolean {
    return exceeds(account, account.thresholds.window);
  }

  /** Returns a message's credit to the sender, now or later. Call this once it is queued, handled or refused. */
  admitted<Sender>(
    account: Account,
    room: Backpressure<Sender> | undefined,
    sender: Sender,
    wantsReply: boolean,
  ): void {
    if (!account.isWithheld && room?.holdsBack(sender)) this.#withhold(account, room, sender);
    if (account.isKey) this.#payKeysIfDue();
    if (account.isWithheld) return;
    const isDue = reaches(
      account,
      wantsReply ? account.thresholds.dueAfterAsk : account.thresholds.dueAfterSend,
    );
    if (isDue) this.#pay([account]);
    // Start the timer even if nothing is owed now: it also deletes idle accounts, which would otherwise pile up.
    this.#settleWithin(wantsReply || isDue ? CONFIRM_ASKS_MS : CONFIRM_SENDS_MS);
  }

  /**
   * Takes the peer's request for a loan (credit beyond its fixed share), which replaces any earlier loan. The peer
   * writes nothing more to the endpoint until it has the answer. Returns false if the request is not allowed.
   */
  borrow(endpoint: string, request: LoanRequest): boolean {
    const account = this.#accounts.get(endpoint) ?? this.#openAccount(endpoint);
    if (!this.#budgets || account.loan?.state === "asked") return false;
    if (!account.loan && ++this.#loans > MAX_LOANS) return false;
    account.loan = { state: "asked", request, giveBack: account.loan?.giveBack };
    if (!account.isWithheld) this.#release(account);
    return true;
  }

  /** Returns all the credit that is owed, so that the peer knows exactly which messages arrived. */
  payAll(): void {
    this.#pay([...this.#accounts.values()]);
  }

  close(): void {
    this.#isClosed = true;
    this.#cancelTimer?.();
    for (const { loan } of this.#accounts.values()) loan?.giveBack?.();
    this.#accounts.clear();
  }

  #openAccount(endpoint: string): Account {
    if (++this.#unsettledAccounts > MAX_UNSETTLED_ACCOUNTS) this.#settle(() => false);
    const account = {
      endpoint,
      isKey: familyPrefixOf(endpoint) !== "",
      messages: 0,
      bytes: 0,
      thresholds: this.#thresholds,
      isWithheld: false,
      isActive: false,
      loan: undefined,
    };
    this.#accounts.set(endpoint, account);
    return account;
  }

  /** Returns all keys' credit once enough is owed in total, since a family's window can fill before any key's does. */
  #payKeysIfDue(): void {
    if (!reaches(this.#owedForKeys, this.#keysDueAt)) return;
    const payable = [...this.#owedKeys].filter(({ isWithheld }) => !isWithheld);
    this.#owedKeys.clear();
    this.#pay(payable);
  }

  #withhold<Sender>(account: Account, room: Backpressure<Sender>, sender: Sender): void {
    account.isWithheld = true;
    room.whenRoom(sender, () => {
      account.isWithheld = false;
      if (!this.#isClosed) this.#release(account);
    });
  }

  /** Returns an endpoint's credit. Its old extra credit is then unused, so a waiting request for more can go ahead. */
  #release(account: Account): void {
    this.#pay([account]);
    this.#settleWithin(CONFIRM_ASKS_MS);
    const { loan, endpoint } = account;
    if (!loan?.request) return;
    const { request } = loan;
    loan.request = undefined;
    loan.giveBack?.();
    account.thresholds = this.#thresholds;
    const borrower: Borrower = {
      isWithheld: () => account.isWithheld,
      lend: (amount) => this.#lend(account, loan, amount),
      recall: () => this.#recall(account),
    };
    loan.giveBack = this.#budgets?.request(endpoint, borrower, request);
  }

  #lend(account: Account, loan: Loan, amount: Load): void {
    loan.state = "lent";
    account.thresholds = thresholdsOf(this.#thresholds.window, amount);
    account.isActive = true;
    if (!exceeds(amount, NO_LOAD)) {
      account.loan = undefined;
      this.#loans--;
    }
    this.#wire.lend(account.endpoint, amount);
    this.#settleWithin(CONFIRM_ASKS_MS);
  }

  #recall({ endpoint, loan }: Account): void {
    if (loan?.state !== "lent") return;
    loan.state = "recalled";
    this.#wire.recall(endpoint);
  }

  #settleWithin(ms: number): void {
    if (ms >= this.#timerMs || this.#isClosed) return;
    this.#cancelTimer?.();
    this.#timerMs = ms;
    this.#cancelTimer = this.#clock.after(ms, this.#settleIdle);
  }

  readonly #settleIdle = (): void => this.#settle(({ isActive }) => isActive);

  /**
   * Returns the credit for every endpoint whose sender need not wait, and deletes its account unless `keep` picks it.
   * Keeping busy accounts spares the garbage collector thousands of new objects each second.
   */
  #settle(keep: (account: Account) => boolean): void {
    this.#cancelTimer?.();
    this.#timerMs = Infinity;
    const payable = [...this.#accounts.values()].filter((account) => !account.isWithheld);
    this.#unsettledAccounts = 0;
    this.#owedKeys.clear();
    for (const account of payable) {
      if (keep(account)) this.#unsettledAccounts++;
      else if (account.loan) this.#recall(account);
      else this.#accounts.delete(account.endpoint);
      account.isActive = false;
    }
    this.#pay(payable);
    if (this.#unsettledAccounts > 0) this.#settleWithin(CONFIRM_ASKS_MS);
  }

  #pay(accounts: readonly Account[]): void {
    const owed = accounts.filter(({ messages }) => messages > 0);
    if (owed.length > 0) this.#wire.pay(owed);
    for (const account of owed) {
      if (account.isKey) {
        this.#owedForKeys.messages -= account.messages;
        this.#owedForKeys.bytes -= account.bytes;
      }
      account.messages = account.bytes = 0;
    }
  }
}
