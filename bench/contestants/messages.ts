// What every contestant echoes. Spark.scala makes the same values.

/** Seven fields. In Spark's dialect it is a case class, whose name stands for `type`. */
export interface TaskStatus {
  readonly type: "TaskStatus";
  readonly taskId: number;
  readonly executorId: string;
  readonly host: string;
  readonly state: string;
  readonly progress: number;
  readonly speculative: boolean;
}

export interface Messages {
  string: string;
  object: TaskStatus;
  binary: Uint8Array;
}

export interface Payload<T> {
  /** Distinct messages, so that a reply to the wrong call is noticed. */
  make(): T[];
  same(sent: T, reply: T): boolean;
}

const STATES = ["LAUNCHING", "RUNNING", "FINISHED", "FAILED"] as const;

function times<T>(length: number, make: (index: number) => T): T[] {
  return Array.from({ length }, (_, index) => make(index));
}

export const PAYLOADS: { [K in keyof Messages]: Payload<Messages[K]> } = {
  string: {
    make: () => times(1024, (i) => Buffer.alloc(64, `message ${i} `).toString()),
    same: (sent, reply) => sent === reply,
  },
  object: {
    make: () =>
      times(1024, (i) => ({
        type: "TaskStatus",
        taskId: 100_000 + i,
        executorId: `executor-${i % 200}`,
        host: `10.0.3.${i % 50}`,
        state: STATES[i % STATES.length] as string,
        progress: (i + 0.5) / 1024,
        speculative: i % 3 === 0,
      })),
    same: (sent, reply) =>
      sent.type === reply.type &&
      sent.taskId === reply.taskId &&
      sent.executorId === reply.executorId &&
      sent.host === reply.host &&
      sent.state === reply.state &&
      sent.progress === reply.progress &&
      sent.speculative === reply.speculative,
  },
  binary: {
    make: () => times(8, (i) => Buffer.alloc(1024 * 1024, `block ${i} `)),
    same: (sent, reply) => Buffer.compare(sent, reply) === 0,
  },
};
