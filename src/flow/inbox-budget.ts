import type { Clock } from "../common/clock.js";
import { exceeds, type Load, loadOf, NO_LOAD } from "./load.js";

/** The most endpoints at which one connection may have, or wait for, a loan: credit beyond its fixed share. */
export const MAX_LOANS = 16_384;

/** How long a sender waits for extra credit that others hold, before their unused credit stops being counted. */
const PATIENCE_MS = 500;

/** A sender's request for a loan: credit beyond its connection's fixed share. */
export interface LoanRequest {
  /** The credit that the sender's next message cannot go without. */
  readonly need: Load;
  /** The credit that the sender could make use of. */
  readonly wish: Load;
}

/** A connection that asks one inbox for a loan: credit beyond its fixed share. */
export interface Borrower {
  /** Whether the connection gets no credit back for now, because its messages wait in an inbox with a long backlog. */
  isWithheld(): boolean;
  lend(loan: Load): void;
  /** Asks the connection to give up its extra credit, because another sender waits for some. */
  recall(): void;
}

/** Lends credit up to a total, in the order of asking. A request above the total is granted to one sender at a time. */
class Pool {
  readonly #free: { messages: number; bytes: number };
  readonly #loans = new Map<Borrower, Load>();
  readonly #notRecalled = new Set<Borrower>();
  readonly #waiting = new Map<Borrower, LoanRequest>();
  readonly #clock: Clock;
  #cancelPatience: (() => void) | undefined;

  constructor(total: Load, clock: Clock) {
    this.#free = { ...total };
    this.#clock = clock;
  }

  get isUnused(): boolean {
    return this.#loans.size === 0;
  }

  request(borrower: Borrower, request: LoanRequest): void {
    if (exceeds(request.need, NO_LOAD)) this.#waiting.set(borrower, request);
    else this.#lend(borrower, request);
    this.#serve();
  }

  release(borrower: Borrower): void {
    this.#forget(borrower);
    this.#waiting.delete(borrower);
    this.#serve();
  }

  #forget(borrower: Borrower): void {
    const loan = this.#loans.get(borrower) ?? NO_LOAD;
    this.#free.messages += loan.messages;
    this.#free.bytes += loan.bytes;
    this.#loans.delete(borrower);
    this.#notRecalled.delete(borrower);
  }

  #canLend({ need }: LoanRequest): boolean {
    return this.isUnused || !exceeds(need, this.#free);
  }

  #serve(): void {
    for (const [borrower, request] of this.#waiting) {
      if (!this.#canLend(request)) {
        for (const holder of this.#notRecalled) holder.recall();
        this.#notRecalled.clear();
        this.#cancelPatience ??= this.#clock.after(PATIENCE_MS, () => this.#writeOffSlowLoans());
        return;
      }
      this.#endPatience();
      this.#waiting.delete(borrower);
      this.#lend(borrower, request);
    }
    this.#endPatience();
  }

  #endPatience(): void {
    this.#cancelPatience?.();
    this.#cancelPatience = undefined;
  }

  /** Stops counting others' extra credit so that the next sender gets some, unless the inbox, not a link, is slow. */
  #writeOffSlowLoans(): void {
    this.#endPatience();
    const [next] = this.#waiting.values();
    const holders = [...this.#loans.keys()];
    if (next && !holders.some((holder) => holder.isWithheld())) {
      for (const holder of holders) if (!this.#canLend(next)) this.#forget(holder);
    }
    this.#serve();
  }

  /** Grants extra credit. Beyond its need, a sender gets at most half of what is free, and none while others wait. */
  #lend(borrower: Borrower, { need, wish }: LoanRequest): void {
    const spare = this.#waiting.size > 0 ? NO_LOAD : loadOf((unit) => Math.floor(this.#free[unit] / 2));
    const loan = loadOf((unit) => Math.max(need[unit], Math.min(wish[unit], spare[unit])));
    if (exceeds(loan, NO_LOAD)) {
      this.#free.messages -= loan.messages;
      this.#free.bytes -= loan.bytes;
      this.#loans.set(borrower, loan);
      this.#notRecalled.add(borrower);
    }
    borrower.lend(loan);
  }
}

/** The extra credit that each of an env's inboxes can lend to senders. Nothing is stored for an idle inbox. */
export class InboxBudgets {
  readonly #total: Load;
  readonly #clock: Clock;
  readonly #pools = new Map<string, Pool>();

  constructor(limit: Load, clock: Clock) {
    this.#total = loadOf((unit) => Math.floor(limit[unit] / 2));
    this.#clock = clock;
  }

  /** Grants the extra credit now or later. Returns a function that gives it back, or stops waiting for it. */
  request(endpoint: string, borrower: Borrower, request: LoanRequest): () => void {
    const pools = this.#pools;
    const pool = pools.get(endpoint) ?? new Pool(this.#total, this.#clock);
    pool.request(borrower, request);
    if (!pool.isUnused) pools.set(endpoint, pool);
    return () => {
      pool.release(borrower);
      if (pool.isUnused && pools.get(endpoint) === pool) pools.delete(endpoint);
    };
  }
}
