import { ifPossible, messageOf, RpcError } from "../common/errors.js";
import { stopStreamsIn } from "../common/reply-streams.js";
import { quote } from "../common/text.js";
import type { Payloads } from "../dialects/payloads.js";
import type { RunContext } from "../dispatch/context.js";
import type { Endpoint, Hook, HookName } from "../dispatch/endpoint.js";
import type { KeyHandle } from "../dispatch/family-setup.js";
import type { InboxMessage } from "../dispatch/inbox-message.js";
import { DetachedReply, isThenable } from "../dispatch/outcomes.js";
import { explainHold, failIfDeadlocked } from "../dispatch/self-ref.js";
import { UserEndpoint } from "../dispatch/user-endpoint.js";
import { AlarmMessage, KeyAlarms } from "./alarms.js";
import { Feeds } from "./feed.js";
import { Idempotency } from "./idempotency.js";
import { type Database, type KeyEvents, KeyState } from "./key-state.js";
import { KeyStorage } from "./key-storage.js";
import { type Shard, storeFailed } from "./shard.js";
import type { DurableStorage } from "./storage.js";
import { type Ending, isAsyncFunction, Writer } from "./writer.js";
import type { Writes } from "./writes.js";

/** What a key's endpoint needs of its host. */
export interface EndpointHost extends Database {
  readonly pipelined: boolean;
  readonly payloads: Payloads;
  readonly cached: { bytes: number };
  /** For factories, hooks and handlers, whether any has been seen to be async. */
  readonly mayBeAsync: Record<Kind, boolean>;
  isFromSelf(message: InboxMessage): boolean;
  /** Called when the endpoint has failed over a message that it sent itself, as its next endpoint may well do. */
  failedByItself(endpoint: DurableEndpoint): void;
  alarmSet(key: string, dueAt: number): void;
  /** Called when the endpoint has ended, and has no commit under way. */
  ended(endpoint: DurableEndpoint): void;
}

const ENDED = storeFailed("The endpoint has ended, and commits nothing more");
const HELD_BY_WRITES =
  "The handler wrote to storage before it detached, so it holds its key until the work ends. Move that write to another handler";

type Kind = "factory" | "hook" | "handler";

/**
 * The user's endpoint of one key. Each "turn", a run of its factory, a handler or a hook, is one transaction.
 *
 * A turn holds the inbox until its writes are committed, or with `pipelined` only until they are queued. Its reply or
 * error waits for the commit. If writes are lost, the endpoint is discarded and made again from storage.
 */
export class DurableEndpoint implements Endpoint, KeyEvents {
  readonly concurrency = 1;
  readonly state: KeyState;
  readonly alarms: KeyAlarms;
  readonly #host: EndpointHost;
  readonly #handle: KeyHandle;
  readonly #writer: Writer;
  readonly #feeds: Feeds;
  #before: Promise<void> | undefined;
  #busy: Promise<void> | undefined;
  #user: UserEndpoint | undefined;
  #idempotency: Idempotency | undefined;
  #wasLastFromSelf = false;
  #phase: "starting" | "serving" | "stopping" = "starting";

  constructor(host: EndpointHost, key: string, shard: Shard, handle: KeyHandle) {
    this.#host = host;
    this.#handle = handle;
    this.state = new KeyState(key, shard, host, this);
    this.alarms = new KeyAlarms(this.state);
    this.#writer = new Writer(this.state);
    this.#feeds = new Feeds(this.state, host.cached);
  }

  get isServing(): boolean {
    return this.#phase === "serving" && !this.state.failure;
  }

  /** Loads the key once `before` has settled, and runs the factory. */
  async open(create: (storage: DurableStorage) => unknown, before: Promise<void> | undefined): Promise<void> {
    const { state } = this;
    this.#before = before;
    if (before) await before;
    const loaded = await this.#host.reader.load(state.shard, state.key);
    if (state.failure) throw state.failure;
    if (loaded) state.restore(loaded);
    const storage = new KeyStorage(this.#writer, this.#feeds, this.alarms);
    await this.#turn("factory", () => create(storage), { succeeded: (made) => this.#adopt(made) });
  }

  /** Has the endpoint made again from storage, once its running handler has finished. */
  reload(): void {
    if (this.#phase !== "stopping" && !this.state.failure) this.#handle.discard();
  }

  /** Takes no more writes. Resolves when neither this endpoint nor an earlier one of its key has a commit under way. */
  async close(reason: RpcError = ENDED): Promise<void> {
    this.#phase = "stopping";
    this.state.fail(reason);
    await this.#before;
    await this.state.settled();
    this.#host.ended(this);
  }

  has(hook: HookName): boolean {
    return hook === "onStart" || hook === "onStop" || this.#user?.has(hook) === true;
  }

  runHook(hook: Hook, context: RunContext): unknown {
    if (this.#busy) return this.#busy.then(() => this.runHook(hook, context));
    if (hook.name === "onStart") return this.#start(hook, context);
    if (hook.name === "onStop") return this.#stop(hook, context);
    return this.#alone(this.#hook(hook, context));
  }

  handle(kind: "ask" | "send", content: unknown, context: RunContext, message: InboxMessage): unknown {
    const { committer } = this.#host;
    if (this.state.failure) throw this.state.failure;
    const wait = this.#busy ?? (committer.isFull ? committer.whenRoom() : undefined);
    if (wait) return wait.then(() => this.handle(kind, content, context, message));
    this.#wasLastFromSelf = this.#host.isFromSelf(message);
    message.gate = this.state.gate;
    const run = (ending?: Ending): unknown =>
      this.#turn("handler", () => this.#user?.handle(kind, content, context), ending, context);
    if (message instanceof AlarmMessage) return this.#alone(run(message.ringing?.begin(context)));
    if (message.idempotencyKey === undefined) return this.#alone(run());
    this.#idempotency ??= new Idempotency(this.state, this.#handle);
    return this.#alone(this.#idempotency.once(message, content, run));
  }

  committed(writes: Writes): void {
    this.#feeds.committed(writes);
    for (const alarm of writes.alarms?.values() ?? [])
      if (alarm) this.#host.alarmSet(this.state.key, alarm.dueAt);
  }

  failed(error: RpcError): void {
    this.#feeds.end(error);
    // A start that fails is not tried again until the next message, or a write that always fails would loop.
    if (this.#phase !== "serving") return;
    if (this.#wasLastFromSelf) this.#host.failedByItself(this);
    this.#handle.discard();
  }

  /** Keeps handlers from overlapping even if an interceptor frees the inbox early, as one with a timeout does. */
  #alone(outcome: unknown): unknown {
    if (!isThenable(outcome)) return outcome;
    const free = (): void => {
      this.#busy = undefined;
    };
    this.#busy = Promise.resolve(outcome).then(free, free);
    return outcome;
  }

  #adopt(definition: unknown): void {
    const { name } = this.#handle;
    const { mayBeAsync } = this.#host;
    const user = new UserEndpoint(name, definition);
    if (user.concurrency !== 1) {
      const text = `Durable endpoint ${quote(name)} cannot have a concurrency: each handler is one transaction`;
      throw new RpcError("INVALID_OPTION", `${text}. Return detached(promise), or use the pipelined option`);
    }
    const { receive, receiveAndReply, onStart, onStop, onError } = definition as Record<string, unknown>;
    mayBeAsync.hook ||= [onStart, onStop, onError].some(isAsyncFunction);
    mayBeAsync.handler ||= [receive, receiveAndReply].some(
      (handlers) => isAsyncFunction(handlers) || Object.values(handlers ?? {}).some(isAsyncFunction),
    );
    this.alarms.handledBy(receive);
    this.#user = user;
  }

  async #start(hook: Hook, context: RunContext): Promise<unknown> {
    this.#feeds.endWhen(context);
    const outcome = await this.#hook(hook, context);
    if (this.state.failure) throw this.state.failure;
    this.#phase = "serving";
    // Reschedule the next alarm: the last endpoint may have deleted it in a handler that was then undone.
    this.#host.alarmSet(this.state.key, this.alarms.next?.dueAt ?? Infinity);
    return outcome;
  }

  async #stop(hook: Hook, context: RunContext): Promise<unknown> {
    this.#phase = "stopping";
    try {
      return await this.#hook(hook, context);
    } finally {
      // Wait for commits: a message that an interceptor has answered early may still have writes.
      await this.state.settled();
    }
  }

  #hook(hook: Hook, context: RunContext): unknown {
    const user = this.#user as UserEndpoint;
    if (!user.has(hook.name)) return undefined;
    const run = (): unknown => user.runHook(hook, context);
    // After a failure a hook still runs, to clean up. It can write nothing, so it has nothing to wait for.
    return this.state.failure ? run() : this.#turn("hook", run, undefined, context);
  }

  #turn(kind: Kind, action: () => unknown, ending: Ending | undefined, context?: RunContext): unknown {
    const { mayBeAsync, pipelined } = this.#host;
    const runsAhead = pipelined && kind === "handler";
    let outcome: unknown;
    try {
      outcome = this.#writer.beginTurn(action, mayBeAsync[kind]);
    } catch (thrown) {
      return this.#threw(thrown, ending, runsAhead);
    }
    if (!isThenable(outcome)) return this.#returned(outcome, ending, runsAhead, context);
    mayBeAsync[kind] = true;
    if (context) failIfDeadlocked(outcome, context);
    return Promise.resolve(outcome).then(
      (value) => this.#returned(value, ending, runsAhead, context),
      (thrown: unknown) => this.#threw(thrown, ending, runsAhead),
    );
  }

  #returned(outcome: unknown, ending: Ending | undefined, runsAhead: boolean, context?: RunContext): unknown {
    const { state } = this;
    this.#writer.endTurn();
    if (outcome instanceof DetachedReply && ending && state.hasOpenWrites) {
      // The writes must commit together with the stored reply or alarm, so hold the inbox until the work ends.
      if (context) {
        explainHold(context, HELD_BY_WRITES);
        failIfDeadlocked(outcome.given, context);
      }
      return outcome.promise.then(
        (value) => this.#returned(value, ending, runsAhead, context),
        (thrown: unknown) => this.#threw(thrown, ending, runsAhead),
      );
    }
    if (outcome instanceof DetachedReply) {
      state.seal();
      const reply = new DetachedReply(this.#afterWork(outcome, ending));
      // Return the detached work even if the commit fails, so that the key's next endpoint waits for it to end.
      const detach = (): DetachedReply => reply;
      return runsAhead && !state.isFarAhead ? reply : (state.gate.wait()?.then(detach, detach) ?? reply);
    }
    try {
      if (!state.failure) ending?.succeeded(outcome);
    } catch (thrown) {
      return this.#threw(thrown, ending, runsAhead);
    }
    state.seal();
    const passed = state.gate.wait();
    if (!passed) return outcome;
    const reply = runsAhead ? this.#copyOf(outcome) : outcome;
    return this.#behind(this.#pass(passed, reply), runsAhead);
  }

  #threw(thrown: unknown, ending: Ending | undefined, runsAhead: boolean): unknown {
    const { state } = this;
    this.#writer.endTurn();
    if (state.hasOpenWrites) return this.#rollBack(thrown, ending);
    state.writeAside(() => ending?.failed?.(thrown));
    const passed = state.gate.wait();
    if (!passed) throw thrown;
    return this.#behind(
      passed.then(() => Promise.reject(thrown)),
      runsAhead,
    );
  }

  async #rollBack(thrown: unknown, ending: Ending | undefined): Promise<never> {
    const { state } = this;
    const error = storeFailed(`A handler threw after it had written, and was undone: ${messageOf(thrown)}`);
    state.rollBack(error, () => ending?.failed?.(thrown));
    await state.settled();
    // Withhold the handler's error if earlier writes were lost, since it may reveal them.
    if (state.failure) throw state.failure;
    state.fail(error);
    throw thrown;
  }

  /** The reply of work passed to detached(). It waits for all commits so far, as the work may have read any write. */
  async #afterWork(work: DetachedReply, ending: Ending | undefined): Promise<unknown> {
    const { state } = this;
    let reply: unknown = work;
    try {
      while (reply instanceof DetachedReply) reply = await reply.promise;
      state.writeAside(() => ending?.succeeded(reply));
    } catch (thrown) {
      state.writeAside(() => ending?.failed?.(thrown));
      await state.gate.wait();
      throw thrown;
    }
    const passed = state.gate.wait();
    return passed ? this.#pass(passed, this.#copyOf(reply)) : reply;
  }

  #pass(passed: Promise<void>, reply: unknown): Promise<unknown> {
    return passed.then(
      () => reply,
      (error: RpcError) => {
        stopStreamsIn(reply, error);
        throw error;
      },
    );
  }

  /** Lets the next handler start while `reply` waits for its commit, if the key is pipelined and not too far ahead. */
  #behind(reply: Promise<unknown>, runsAhead: boolean): unknown {
    return runsAhead && !this.state.isFarAhead ? new DetachedReply(reply) : reply;
  }

  /** Copies a reply, so that handlers which run while it waits cannot change the objects in it. */
  #copyOf(reply: unknown): unknown {
    if (typeof reply !== "object" || reply === null) return reply;
    const { payloads } = this.#host;
    return ifPossible(() => payloads.restore(payloads.snapshot(reply, undefined))) ?? reply;
  }
}
