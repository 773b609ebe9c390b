import type { AsyncResource } from "node:async_hooks";
import { RpcError } from "../common/errors.js";
import { queueMicrotask } from "../common/event-loop.js";
import type { Pipe, PipeReader } from "./pipe.js";

/** One end of a pipe whose other end is in this thread. Nothing is delivered inside a write. */
export class MemoryPipe implements Pipe {
  readonly label = "this env";
  readonly remoteAddress = undefined;
  readonly unsentBytes = 0;
  /** Without it the reader would see the AsyncLocalStorage values of the writer. */
  readonly #deliverInScope: () => void;
  readonly #arrived: Buffer[] = [];
  #other!: MemoryPipe;
  #reader: PipeReader | undefined;
  #isPaused = false;
  #hasEnded = false;

  private constructor(scope: AsyncResource) {
    this.#deliverInScope = () => scope.runInAsyncScope(this.#deliver, this);
  }

  /** Both ends read in the async context of `scope`. */
  static pair(scope: AsyncResource): [MemoryPipe, MemoryPipe] {
    const [first, second] = [new MemoryPipe(scope), new MemoryPipe(scope)];
    first.#other = second;
    second.#other = first;
    return [first, second];
  }

  read(reader: PipeReader): void {
    this.#reader = reader;
    this.resume();
  }

  pause(): void {
    this.#isPaused = true;
  }

  resume(): void {
    this.#isPaused = false;
    queueMicrotask(this.#deliverInScope);
  }

  write(bytes: Buffer, done?: () => void): void {
    this.#other.#arrived.push(Buffer.from(bytes));
    queueMicrotask(() => {
      done?.();
      this.#other.#deliverInScope();
    });
  }

  together(write: () => void): void {
    write();
  }

  end(): void {
    this.destroy();
  }

  destroy(): void {
    for (const end of [this, this.#other]) {
      end.#hasEnded = true;
      end.resume();
    }
  }

  async closed(): Promise<void> {}

  unref(): void {}

  #deliver(): void {
    while (!this.#isPaused && this.#reader && this.#arrived.length > 0)
      this.#reader.data(this.#arrived.shift() as Buffer);
    const reader = this.#reader;
    if (!this.#hasEnded || this.#isPaused || !reader) return;
    this.#reader = undefined;
    reader.ended(new RpcError("ENV_STOPPED", "The RpcEnv has been shut down"));
  }
}
