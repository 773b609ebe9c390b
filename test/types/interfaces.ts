import { defineEndpoint, detached, implementEndpoint, type Peer, type Ref, type RpcError } from "flintwire";
import { env, is } from "./support.js";

interface Coordinator {
  receiveAndReply: { register(message: { id: string; worker: Ref<Worker> }): { epoch: number } };
  receive: { done(message: { job: number }): void };
}

export interface Worker {
  receiveAndReply: { run(message: { job: number; boss: Ref<Coordinator> }): string };
}

const coordinator = implementEndpoint<Coordinator>({
  receiveAndReply: {
    register({ id, worker }, { self }) {
      is<string>()(id);
      worker.ask({ type: "run", job: 1, boss: self });
      // @ts-expect-error A ref to the wrong endpoint.
      worker.ask({ type: "run", job: 1, boss: worker });
      // @ts-expect-error `self` is typed too.
      self.send({ type: "don", job: 1 });
      return { epoch: 1 };
    },
  },
  receive: { done: ({ job }) => is<number>()(job) },
  onDisconnected(peer, reason) {
    is<Peer>()(peer);
    is<RpcError>()(reason);
  },
});

function worker(id: string, boss: Ref<Coordinator>) {
  const join = (self: Ref<Worker>, signal: AbortSignal) =>
    boss.ask({ type: "register", id, worker: self }, { waitForPeer: true, signal });
  return implementEndpoint<Worker>({
    receiveAndReply: {
      async run({ job, boss }) {
        boss.send({ type: "done", job });
        return detached(Promise.resolve("ok"));
      },
    },
    onStart: ({ self, signal }) => detached(join(self, signal)),
    onDisconnected: (peer, _reason, { self, signal }) => peer === boss.peer && detached(join(self, signal)),
  });
}

const boss = env.setupEndpoint("coordinator", coordinator);
const hired = env.setupEndpoint("worker", worker("w1", boss));
is<Ref<Worker>>()(hired);
is<{ epoch: number }>()(await boss.ask({ type: "register", id: "w1", worker: hired }));
// @ts-expect-error A ref to the wrong endpoint.
worker("w2", hired);

// @ts-expect-error The wrong reply.
implementEndpoint<Worker>({ receiveAndReply: { run: () => 1 } });
// @ts-expect-error The wrong reply, detached.
implementEndpoint<Worker>({ receiveAndReply: { run: () => detached(Promise.resolve(1)) } });
// @ts-expect-error A missing table.
implementEndpoint<Coordinator>({ receiveAndReply: { register: () => ({ epoch: 1 }) } });
// @ts-expect-error A handler that the interface does not have.
implementEndpoint<Worker>({ receiveAndReply: { run: () => "", walk: () => "" } });

// A ref fits wherever its endpoint can do what is asked.
const abler = defineEndpoint({ receiveAndReply: { run: async (_: { job: number }) => "x", extra: () => 1 } });
const wrongReply = defineEndpoint({ receiveAndReply: { run: (_: { job: number }) => 1 } });
const wrongField = defineEndpoint({ receiveAndReply: { run: (_: { job: string }) => "" } });
const needsMore = defineEndpoint({ receiveAndReply: { run: (_: { job: number; urgent: boolean }) => "" } });
const otherType = defineEndpoint({ receiveAndReply: { walk: () => "" } });
env.setupEndpoint("a", abler) satisfies Ref<Worker>;
// @ts-expect-error
env.setupEndpoint("b", wrongReply) satisfies Ref<Worker>;
// @ts-expect-error
env.setupEndpoint("c", wrongField) satisfies Ref<Worker>;
// @ts-expect-error
env.setupEndpoint("d", needsMore) satisfies Ref<Worker>;
// @ts-expect-error
env.setupEndpoint("e", otherType) satisfies Ref<Worker>;

// Declared as a property, a handler's message is compared strictly.
type Running<Job> = Ref<{ receiveAndReply: { run: (job: Job) => string } }>;
declare const demanding: Running<{ job: number; urgent: boolean }>;
// @ts-expect-error It needs a field that these callers would not send.
demanding satisfies Running<{ job: number }>;

declare const untyped: Ref;
hired satisfies Ref;
// @ts-expect-error An untyped ref promises nothing.
untyped satisfies Ref<Worker>;
env.stop(hired);

const isolated = env.setupIsolatedEndpoint<Worker>("w", new URL("file:///worker.js"), { threads: 2 });
is<string>()(await isolated.ask({ type: "run", job: 1, boss }));
