import { quote } from "../common/text.js";
import { setDeadline } from "../common/waiting.js";

/** A change that is still under way after this time is logged as far as it has got. */
const LONGEST_WAIT_MS = 5000;

/** Gathers the moves of one name's shards, which come one by one, into a line for each change. */
export class MoveLog {
  readonly #name: string;
  readonly #debug: (fields: object, text: string) => void;
  readonly #counts = new Map<string, number>();
  #owned = 0;
  #cancelWait: (() => void) | undefined;

  constructor(name: string, debug: (fields: object, text: string) => void) {
    this.#name = name;
    this.#debug = debug;
  }

  /** Counts one move, after which `owned` shards are here. */
  add(what: string, owned: number): void {
    this.#counts.set(what, (this.#counts.get(what) ?? 0) + 1);
    this.#owned = owned;
    this.#cancelWait ??= setDeadline(LONGEST_WAIT_MS, () => this.flush());
  }

  flush(): void {
    if (!this.#cancelWait) return;
    this.#cancelWait();
    this.#cancelWait = undefined;
    const moves = [...this.#counts].map(([what, count]) => `${count} ${what}`).join(", ");
    this.#counts.clear();
    const text = `Shards of ${quote(this.#name)} owned here: ${this.#owned}, after ${moves}`;
    this.#debug({ keyed: this.#name, shards: this.#owned }, text);
  }
}
