import type { Clock } from "../common/clock.js";
import { familyPrefixOf } from "../common/family-name.js";
import { Queue } from "../common/queue.js";
import { LARGEST_WINDOW, MAX_SENDS_IN_WINDOW } from "./capacity.js";
import { FamilyWindow, windowsFor } from "./family-window.js";
import { type LoanRequest, MAX_LOANS } from "./inbox-budget.js";
import type { LinkWindow } from "./link-window.js";
import { exceeds, type Load, loadOf, NO_LOAD, reaches } from "./load.js";

/** The most extra credit to ask for. Sends are kept until confirmed, so this bounds their memory for each endpoint. */
const LARGEST_WISH: Load = { messages: 262_144, bytes: 64 * 1024 * 1024 };
const NO_REQUEST: LoanRequest = { need: NO_LOAD, wish: NO_LOAD };

/** How to ask the peer for a loan: credit beyond our fixed share. */
export interface Lender {
  readonly clock: Clock;
  readonly link: Pick<LinkWindow, "bytesPerRoundTrip"> | undefined;
  /** Whether the peer returns credit in time for a sender that keeps to one window over all of a family's keys. */
  readonly knowsFamilies?: boolean;
  /** Asks the peer for extra credit. The request must not overtake the messages already written to the endpoint. */
  borrow(endpoint: string, request: LoanRequest): void;
  /** Called when the messages that wait for the endpoint's credit may try again. */
  resume(endpoint: string): void;
}

class Account<Send> implements Load {
  readonly endpoint: string;
  readonly family: FamilyWindow | undefined;
  messages = 0;
  bytes = 0;
  sends = 0;
  /** The unconfirmed messages in order, with `undefined` for an ask. It starts at the first send. */
  unconfirmed: Queue<Send | undefined> | undefined = undefined;
  loan = NO_LOAD;
  /** Our request for extra credit that the peer has yet to answer. Nothing is written to the endpoint meanwhile. */
  request: LoanRequest | undefined = undefined;
  /** Whether the peer granted less extra credit than we asked for. Asking again would only cost a round trip. */
  isCapped = false;

  constructor(endpoint: string, family: FamilyWindow | undefined) {
    this.family = family;
    this.endpoint = endpoint;
  }
}

/** What has been written to each of a peer's endpoints, and not yet confirmed by credit. */
export class SendCredit<Send> {
  /** How many messages the peer has confirmed in all. */
  confirmed = 0;
  readonly #window: Load;
  readonly #holdProcess: (held: boolean) => void;
  readonly #lender: Lender | undefined;
  readonly #accounts = new Map<string, Account<Send>>();
  readonly #families = new Map<string, FamilyWindow>();
  /** The endpoints that have or have asked for extra credit, and those that must wait to ask because too many have. */
  readonly #borrowing = new Set<string>();
  readonly #waitingToBorrow = new Set<string>();
  /** The last name looked up, and its account. Most messages go where the last did, and each needs it three times. */
  #latestName: string | undefined;
  #latest: Account<Send> | undefined;
  #sends = 0;

  /** `window` is our fixed credit for each endpoint. With a `lender`, we can ask for more. */
  constructor(window: Load, holdProcess: (held: boolean) => void, lender?: Lender) {
    // Cap the window that the peer offers, so that the peer cannot choose how many sends we keep in memory.
    this.#window = loadOf((unit) => Math.min(window[unit], LARGEST_WINDOW[unit]));
    this.#holdProcess = holdProcess;
    this.#lender = lender;
  }

  /** Whether a send awaits its confirmation, or extra credit has yet to be given back. */
  get isInUse(): boolean {
    return this.#sends > 0 || this.#borrowing.size > 0;
  }

  /** Whether a message may have credit, and so is worth encoding. With no `lender`, any room admits any size. */
  allows(endpoint: string): boolean {
    const account = this.#find(endpoint);
    if (!account) return true;
    if (account.request) return false;
    if (this.#lender) return account.messages === 0 || (account.family?.allowsMore(account) ?? true);
    return !reaches(account, this.#window) && account.sends < MAX_SENDS_IN_WINDOW;
  }

  /** Whether there is credit for a message of this size. If not, credit is due to return, or this asks for more. */
  covers(endpoint: string, bytes: number, isSend: boolean): boolean {
    if (!this.#lender) return true;
    const window = this.#window;
    const found = this.#find(endpoint);
    const family = found?.messages ? undefined : this.#familyOf(endpoint);
    if (
      family &&
      !family.allowsFirst(endpoint, windowsFor(bytes, isSend, exceeds(found?.loan ?? NO_LOAD, NO_LOAD)))
    )
      return false;
    if (!found && bytes <= window.bytes && window.messages > 0) return true;
    const account = found ?? this.#open(endpoint);
    if (account.request) return false;
    const { loan } = account;
    if (
      account.bytes + bytes <= window.bytes + loan.bytes &&
      account.messages < window.messages + loan.messages &&
      account.sends < MAX_SENDS_IN_WINDOW + loan.messages
    ) {
      return true;
    }
    if (this.#needsLoan(account, bytes) || this.#wouldGainByLoan(account)) this.#borrow(account, bytes);
    return false;
  }

  /** Spends credit on a message. `send` is kept until it is confirmed; an ask has none, as its reply confirms it. */
  spend(endpoint: string, bytes: number, send: Send | undefined): void {
    const account = this.#find(endpoint) ?? this.#open(endpoint);
    account.messages++;
    account.bytes += bytes;
    account.family?.spend(endpoint, account, bytes);
    if (send !== undefined) {
      account.unconfirmed ??= new Queue();
      account.sends++;
      if (this.#sends++ === 0) this.#holdProcess(true);
    }
    account.unconfirmed?.push(send);
  }

  /** Takes credit that the peer has returned. Returns false if that is for more than the peer was sent. */
  paid(endpoint: string, messages: number, bytes: number): boolean {
    const account = this.#find(endpoint);
    if (!account || messages > account.messages || bytes > account.bytes) return false;
    account.messages -= messages;
    account.bytes -= bytes;
    this.confirmed += messages;
    const { unconfirmed } = account;
    while (unconfirmed && unconfirmed.length > account.messages) {
      if (unconfirmed.shift() === undefined) continue;
      account.sends--;
      if (--this.#sends === 0) this.#holdProcess(false);
    }
    this.#closeIfUnused(account);
    account.family?.paid(messages, bytes);
    return true;
  }

  /** Takes the extra credit that the peer has granted. Returns false if it is not what we asked for. */
  lent(endpoint: string, loan: Load): boolean {
    const account = this.#find(endpoint);
    if (!account?.request) return false;
    const { need, wish } = account.request;
    const most = loadOf((unit) => Math.max(need[unit], wish[unit]));
    if (exceeds(need, loan) || exceeds(loan, most)) return false;
    account.request = undefined;
    account.loan = loan;
    account.isCapped = exceeds(wish, loan);
    if (!exceeds(loan, NO_LOAD)) this.#endLoan(account);
    return true;
  }

  /** Gives up our extra credit when the peer asks for it back. A pending request for more has given it up already. */
  recalled(endpoint: string): void {
    const account = this.#find(endpoint);
    if (account && !account.request && this.#borrowing.has(endpoint)) this.#request(account, NO_REQUEST);
  }

  /** Calls `lost` with each send that the peer has not confirmed, and so may never have got. */
  close(lost: (send: Send) => void): void {
    const accounts = [...this.#accounts.values()];
    this.#accounts.clear();
    for (const family of this.#families.values()) family.close();
    this.#latest = this.#latestName = undefined;
    this.#sends = 0;
    this.#holdProcess(false);
    for (const { unconfirmed } of accounts) {
      for (const send of unconfirmed?.takeAll() ?? []) if (send !== undefined) lost(send);
    }
  }

  #find(endpoint: string): Account<Send> | undefined {
    if (this.#latestName !== endpoint) {
      this.#latestName = endpoint;
      this.#latest = this.#accounts.get(endpoint);
    }
    return this.#latest;
  }

  #familyOf(endpoint: string): FamilyWindow | undefined {
    const prefix = familyPrefixOf(endpoint);
    if (!prefix || !this.#lender?.knowsFamilies) return undefined;
    let family = this.#families.get(prefix);
    if (!family) {
      family = new FamilyWindow(this.#window, this.#lender.clock, this.#resume);
      this.#families.set(prefix, family);
    }
    return family;
  }

  readonly #resume = (endpoint: string): void => this.#lender?.resume(endpoint);

  #open(endpoint: string): Account<Send> {
    this.#latestName = endpoint;
    this.#latest = new Account(endpoint, this.#familyOf(endpoint));
    this.#accounts.set(endpoint, this.#latest);
    return this.#latest;
  }

  #closeIfUnused(account: Account<Send>): void {
    if (account.messages > 0 || this.#borrowing.has(account.endpoint)) return;
    this.#accounts.delete(account.endpoint);
    this.#latest = this.#latestName = undefined;
  }

  /** Whether only extra credit can fit the message. The peer may delay returning up to a quarter of a window. */
  #needsLoan({ loan, messages }: Account<Send>, bytes: number): boolean {
    return messages === 0 || 2 * bytes > this.#window.bytes + loan.bytes;
  }

  /** Whether extra credit would help: the window is below a lone sender's, or below what the link could carry. */
  #wouldGainByLoan(account: Account<Send>): boolean {
    if (account.isCapped || reaches(account.loan, LARGEST_WISH)) return false;
    const window = loadOf((unit) => this.#window[unit] + account.loan[unit]);
    if (account.sends < MAX_SENDS_IN_WINDOW && exceeds(LARGEST_WINDOW, window)) return true;
    return account.bytes < 2 * (this.#lender?.link?.bytesPerRoundTrip ?? 0);
  }

  #borrow(account: Account<Send>, bytes: number): void {
    if (this.#borrowing.size >= MAX_LOANS && !this.#borrowing.has(account.endpoint)) {
      this.#waitingToBorrow.add(account.endpoint);
      this.#closeIfUnused(account);
      return;
    }
    const next: Load = { messages: 1, bytes };
    this.#request(account, {
      need: loadOf((unit) => Math.max(0, next[unit] - this.#window[unit])),
      wish: loadOf((unit) => Math.min(2 * (account[unit] + next[unit]), LARGEST_WISH[unit])),
    });
  }

  #request(account: Account<Send>, request: LoanRequest): void {
    account.request = request;
    this.#borrowing.add(account.endpoint);
    this.#lender?.borrow(account.endpoint, request);
  }

  #endLoan(account: Account<Send>): void {
    this.#borrowing.delete(account.endpoint);
    this.#closeIfUnused(account);
    for (const endpoint of this.#waitingToBorrow) {
      if (this.#borrowing.size >= MAX_LOANS) return;
      this.#waitingToBorrow.delete(endpoint);
      this.#lender?.resume(endpoint);
    }
  }
}
