import { setImmediate } from "../common/event-loop.js";
import { Queue } from "../common/queue.js";

export interface BatcherSetup<Item> {
  /** How many batches may be under way. */
  readonly atOnce: number;
  readonly maxItems: number;
  /** A batch takes no more items once its size has reached this. */
  readonly maxBytes?: number;
  bytesOf?(item: Item): number;
  /** Processes one batch. It must not reject. */
  run(batch: Item[]): Promise<void>;
}

/**
 * Gathers items into batches, in order. No item waits for a batch to fill: a batch starts at the end of the event
 * loop's turn, and grows large only because those before it are still under way.
 */
export class Batcher<Item> {
  readonly #setup: BatcherSetup<Item>;
  readonly #waiting = new Queue<Item>();
  #running = 0;
  #isScheduled = false;

  constructor(setup: BatcherSetup<Item>) {
    this.#setup = setup;
  }

  add(item: Item): void {
    this.#waiting.push(item);
    this.#schedule();
  }

  #schedule(): void {
    if (this.#isScheduled || this.#waiting.length === 0 || this.#running >= this.#setup.atOnce) return;
    this.#isScheduled = true;
    setImmediate(() => void this.#runNext());
  }

  async #runNext(): Promise<void> {
    const { maxItems, maxBytes = Infinity, bytesOf, run } = this.#setup;
    const batch: Item[] = [];
    for (let bytes = 0; this.#waiting.length > 0 && batch.length < maxItems && bytes < maxBytes; ) {
      const item = this.#waiting.shift() as Item;
      batch.push(item);
      bytes += bytesOf?.(item) ?? 0;
    }
    this.#isScheduled = false;
    this.#running++;
    this.#schedule();
    await run(batch);
    this.#running--;
    this.#schedule();
  }
}

/** Turns a function that answers a list of questions into one that takes them singly. */
export function batched<Question, Answer>(
  maxItems: number,
  answerAll: (questions: Question[]) => Promise<readonly Answer[]>,
): (question: Question) => Promise<Answer> {
  const batcher = new Batcher<{
    question: Question;
    resolve(answer: Answer): void;
    reject(error: unknown): void;
  }>({
    atOnce: 2,
    maxItems,
    async run(batch) {
      try {
        const answers = await answerAll(batch.map(({ question }) => question));
        for (const [index, { resolve }] of batch.entries()) resolve(answers[index] as Answer);
      } catch (error) {
        for (const { reject } of batch) reject(error);
      }
    },
  });
  return (question) => new Promise((resolve, reject) => batcher.add({ question, resolve, reject }));
}
