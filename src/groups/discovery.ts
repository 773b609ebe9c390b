import type { EndpointRef } from "../calls/endpoint-ref.js";
import { messageOf, RpcError } from "../common/errors.js";
import { hasMethod } from "../common/options.js";
import { printable, quote } from "../common/text.js";
import { backoffMs, nextTurn, pause, Waiters } from "../common/waiting.js";
import { quietly } from "../dialects/native/streams/sources.js";
import type { MemberList, MemberSource } from "./group-ref.js";
import { type ListDelegate, readList } from "./member-list.js";

const MAX_PROBLEMS_SHOWN = 3;

export interface DiscoveryDelegate extends ListDelegate {
  readonly name: string;
  readonly maxDelayMs: number;
  update(refs: ReadonlyMap<string, EndpointRef>): void;
  warn(text: string): void;
}

/** Gives a group each good list from its source. When the source fails, the last good list stays. */
export class Discovery {
  /** What was wrong with the source's last answer, if anything was. */
  problem: string | undefined;
  readonly #delegate: DiscoveryDelegate;
  readonly #closing = new AbortController();
  /** Wakes those who wait for the source's first list or error. It is undefined after that. */
  #firstAnswer: Waiters | undefined;
  #iterator: ReturnType<MemberSource[typeof Symbol.asyncIterator]> | undefined;

  constructor(delegate: DiscoveryDelegate) {
    this.#delegate = delegate;
  }

  /** Takes a fixed list, or starts to follow a source. A bad fixed list is a mistake in the program, and throws. */
  start(source: MemberList | MemberSource): void {
    if (hasMethod(source, Symbol.asyncIterator)) {
      this.#firstAnswer = new Waiters();
      this.problem = "its source has given no list yet";
      void this.#follow(source as MemberSource);
      return;
    }
    const { problems } = readList(source, this.#delegate);
    if (problems.length > 0) {
      throw new RpcError(
        "INVALID_OPTION",
        `Invalid group ${quote(this.#delegate.name)}: ${summary(problems)}`,
      );
    }
    this.#take(source);
  }

  async answered(): Promise<void> {
    await this.#firstAnswer?.wait();
  }

  refresh(): void {
    void quietly(() => this.#iterator?.refresh?.());
  }

  close(): void {
    this.#closing.abort();
    this.#firstAnswer?.wake();
    const iterator = this.#iterator;
    this.#iterator = undefined;
    void quietly(() => iterator?.return?.());
  }

  async #follow(source: MemberSource): Promise<void> {
    const { signal } = this.#closing;
    for (let failures = 0; !signal.aborted; failures++) {
      try {
        const iterator = source[Symbol.asyncIterator]();
        this.#iterator = iterator;
        for (let next = await iterator.next(); !next.done && !signal.aborted; next = await iterator.next()) {
          failures = 0;
          this.#take(next.value);
          // Yield to the event loop, which a source that never waits would otherwise block.
          await nextTurn();
        }
        // A generator ends after it throws. Its error says more than its end does, so keep that as the problem.
        if (failures === 0) this.#report("its source has ended, so its members will not change again");
        return;
      } catch (error) {
        this.#report(`its source failed: ${printable(messageOf(error))}`);
      } finally {
        this.#iterator = undefined;
      }
      await pause(backoffMs(failures, this.#delegate.maxDelayMs), signal);
    }
  }

  #take(list: unknown): void {
    const { refs, problems, repeated } = readList(list, this.#delegate);
    if (refs.size > 0) this.#delegate.update(refs);
    const all = [...problems, ...repeated.map((id) => `${id} is listed more than once, and counts once`)];
    this.#report(all.length > 0 ? summary(all) : undefined);
  }

  /** Records the source's current problem, and logs it only if it is new. */
  #report(problem: string | undefined): void {
    if (this.#closing.signal.aborted) return;
    if (problem && problem !== this.problem)
      this.#delegate.warn(`Group ${quote(this.#delegate.name)}: ${problem}`);
    this.problem = problem;
    this.#firstAnswer?.wake();
    this.#firstAnswer = undefined;
  }
}

function summary(problems: readonly string[]): string {
  const more = problems.length - MAX_PROBLEMS_SHOWN;
  return problems.slice(0, MAX_PROBLEMS_SHOWN).join("; ") + (more > 0 ? `; and ${more} more` : "");
}
