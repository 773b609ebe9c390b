import { implementEndpoint, type Peer, type Ref, RpcError } from "flintwire";
import type { Coordinator, Part, Worker } from "./protocol.js";

export interface Job {
  readonly parts: readonly Part[];
  /** The work starts when this many have registered. */
  readonly workers: number;
  onAssigned(worker: string, part: Part): void;
  onDone(primes: number): void;
}

/** Gives each idle worker a part, and gives a lost worker's part to another. */
export function coordinator(job: Job): Coordinator {
  const waiting = [...job.parts];
  const names = new Map<Peer, string>();
  const idle: Ref<Worker>[] = [];
  let started = false;
  let partsLeft = waiting.length;
  let primes = 0;

  function assign(): void {
    while (started && idle.length > 0 && waiting.length > 0) {
      void run(idle.shift() as Ref<Worker>, waiting.shift() as Part);
    }
  }

  async function run(worker: Ref<Worker>, part: Part): Promise<void> {
    const name = names.get(worker.peer) ?? worker.peer.id;
    job.onAssigned(name, part);
    try {
      const count = await worker.ask({ type: "countPrimes", ...part }, { timeoutMs: 60_000 });
      console.log(`${name} found ${count} primes from ${part.from} to ${part.to}`);
      primes += count;
      idle.push(worker);
      if (--partsLeft === 0) job.onDone(primes);
    } catch (error) {
      if (!(error instanceof RpcError)) throw error;
      // It may have run, but counting a part again does no harm.
      console.log(`${name} failed (${error.code}): reassigning ${part.from} to ${part.to}`);
      waiting.unshift(part);
    }
    assign();
  }

  return implementEndpoint<Coordinator>({
    receiveAndReply: {
      register({ name, worker }, { sender }) {
        console.log(`${name} registered`);
        names.set(sender, name);
        idle.push(worker);
        started ||= names.size >= job.workers;
        assign();
      },
    },
    onDisconnected(peer) {
      console.log(`${names.get(peer)} disconnected`);
      names.delete(peer);
    },
  });
}
