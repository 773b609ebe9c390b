import type { Clock } from "../common/clock.js";
import { exceeds, type Load, loadOf, NO_LOAD } from "./load.js";

/** The most endpoints at which one connection may have, or wait for, a loan of credit. */
export const MAX_LOANS = 16_384;

/** How long a sender waits for loans whose messages are still on their way. */
const PATIENCE_MS = 500;

/** What a sender asks for beyond its share. */
export interface LoanRequest {
  /** The credit that the sender's next message cannot go without. */
  readonly need: Load;
  /** The credit that the sender could make use of. */
  readonly wish: Load;
}

/** A connection that borrows credit from one inbox's budget. */
export interface Borrower {
  /** Whether the connection's messages wait in a crowded inbox. */
  isWithheld(): boolean;
  lend(loan: Load): void;
  /** Asks for the loan back, because another sender waits. */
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

  /** Makes room for one more sender, unless the inbox is what is slow. A slow link must not close an idle inbox. */
  #writeOffSlowLoans(): void {
    this.#endPatience();
    const [next] = this.#waiting.values();
    const holders = [...this.#loans.keys()];
    if (next && !holders.some((holder) => holder.isWithheld())) {
      for (const holder of holders) if (!this.#canLend(next)) this.#forget(holder);
    }
    this.#serve();
  }

  /** Grants a loan. Beyond its need, a sender gets at most half of what is free, and nothing while others wait. */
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

/** The budget of each of an env's inboxes, from which it lends to senders. It keeps nothing for an idle one. */
export class InboxBudgets {
  readonly #total: Load;
  readonly #clock: Clock;
  readonly #pools = new Map<string, Pool>();

  constructor(limit: Load, clock: Clock) {
    this.#total = loadOf((unit) => Math.floor(limit[unit] / 2));
    this.#clock = clock;
  }

  /** Lends now or later. Returns the way to give the loan back, or to stop waiting for it. */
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
