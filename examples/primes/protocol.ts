import type { Ref } from "flintwire";

/** The numbers from `from` up to, but not including, `to`. */
export interface Part {
  from: number;
  to: number;
}

export interface Coordinator {
  receiveAndReply: {
    register(message: { name: string; worker: Ref<Worker> }): void;
  };
}

export interface Worker {
  receiveAndReply: {
    countPrimes(part: Part): number;
  };
}
