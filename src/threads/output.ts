import { Writable } from "node:stream";
import { setTimeout as sleep } from "node:timers/promises";
import { type BlockingPort, blockForAnswer } from "../pipes/blocking-port.js";
import type { ThreadPipe } from "../pipes/thread.js";
import type { Output } from "./protocol.js";

/** After this much the thread waits until the host has caught up, as a write to a full pipe does. */
const UNPRINTED_BYTES = 1024 * 1024;
/** The bytes charged for each write beyond its length, since even a short line costs the host some memory. */
const BYTES_PER_WRITE = 256;
const FILE_WAITS = { count: 200, eachMs: 5 };

/**
 * Sends what the thread prints to the host at once, ahead of its next reply. Node would send one write and
 * keep the rest until the host asks for more, which it never does if the program ends or the thread crashes.
 */
export function forwardOutput(pipe: ThreadPipe, answers: BlockingPort): void {
  let unprinted = 0;
  for (const name of ["stdout", "stderr"] as const) {
    const toHost = new Writable({
      write(chunk: Buffer, _encoding, done): void {
        // The chunk is copied, since posting a small Buffer would send its whole pool along.
        const bytes = new Uint8Array(chunk);
        unprinted += bytes.length + BYTES_PER_WRITE;
        const output: Output = { name, bytes, wantsAnswer: unprinted >= UNPRINTED_BYTES };
        pipe.postObject(["output", output], [bytes.buffer]);
        if (output.wantsAnswer) {
          blockForAnswer(answers);
          unprinted = 0;
        }
        done();
      },
    });
    // Each write is over when it returns, so no writer has to wait for "drain".
    process[name].write = (...args: unknown[]): boolean => {
      Reflect.apply(toHost.write, toHost, args);
      return true;
    };
  }
}

/** Waits briefly for file writes in progress. A logger does not await its own, which would end with the thread. */
export async function fileWritesEnded(): Promise<void> {
  const isBusy = (): boolean =>
    process.getActiveResourcesInfo().some((kind) => /^FSReq|CloseReq$/.test(kind));
  for (let waits = 0; waits < FILE_WAITS.count && isBusy(); waits++) await sleep(FILE_WAITS.eachMs);
}
