import { RpcError } from "../common/errors.js";
import { quote } from "../common/text.js";
import { setDeadline } from "../common/waiting.js";
import { Activation, type ActivationDelegate } from "./activation.js";
import type { Backlog } from "./backlog.js";
import type { Fence } from "./family-setup.js";
import type { InboxMessage } from "./inbox-message.js";
import { type KeyActions, KeyLife, type Stage } from "./key-life.js";
import { LocalAsk, LocalRoute } from "./local-route.js";
import { isThenable, startFailed } from "./outcomes.js";

/** What a key needs of its family. */
export interface KeyDelegate extends ActivationDelegate {
  newBacklog(): Backlog;
  /** Makes room for one more endpoint. Returns a promise if another must stop first, or an error if none can. */
  makeRoom(name: string): Promise<void> | RpcError | undefined;
  added(activation: Activation): void;
  stopping(activation: Activation): void;
  reportOverrun(text: string): void;
  forget(key: Key): void;
}

/** One key of a family: its current endpoint, and the messages that wait for the next. KeyLife directs it. */
export class Key implements KeyActions<Fence> {
  readonly name: string;
  readonly life: KeyLife<Fence> = new KeyLife(this);
  /** The latest endpoint, which may have ended. */
  activation: Activation | undefined = undefined;
  waiting: Backlog | undefined = undefined;
  readonly #delegate: KeyDelegate;
  #isUndecided = false;
  #cancelDeadline: (() => void) | undefined = undefined;

  constructor(delegate: KeyDelegate, name: string) {
    this.name = name;
    this.#delegate = delegate;
  }

  get hasWaiting(): boolean {
    return this.waiting !== undefined && this.waiting.messages > 0;
  }

  /** Where a new message would wait. */
  get backlog(): Backlog {
    if (this.life.accepts) return this.#activation.inbox.backlog;
    this.waiting ??= this.#delegate.newBacklog();
    return this.waiting;
  }

  get #activation(): Activation {
    return this.activation as Activation;
  }

  post(message: InboxMessage): void {
    if (this.life.accepts) {
      this.#activation.inbox.post(message);
      return;
    }
    if (this.life.state === "stopping" && this.#refuseSelfAsk(message)) return;
    message.arrive();
    this.backlog.push(message);
    this.life.review();
  }

  claim(): Fence | RpcError | undefined {
    if (this.#isUndecided) return undefined;
    try {
      const fence = this.#delegate.setup.fenceFor(this.name);
      if (!isThenable(fence)) return fence;
      this.#isUndecided = true;
      fence.then(
        () => this.#decided(),
        (thrown: unknown) => this.#decided(this.#asRefusal(thrown)),
      );
      return undefined;
    } catch (thrown) {
      return this.#asRefusal(thrown);
    }
  }

  start(fence: Fence): RpcError | undefined {
    const { name, life } = this;
    const after = fence.check() ?? this.#delegate.makeRoom(name);
    if (after instanceof RpcError) return after;
    const { backlog } = this;
    this.waiting = undefined;
    this.activation = new Activation(this.#delegate, { name, life, fence, backlog, after });
    this.#delegate.added(this.activation);
    return undefined;
  }

  refuseWaiting(error: RpcError): void {
    const { waiting } = this;
    this.waiting = undefined;
    const isHandedOver = error.code === "NOT_OWNER" && this.activation?.hasEndedCleanly === true;
    waiting?.clear((message) => (isHandedOver && this.#passOn(message)) || message.refuse(error));
  }

  beginStop(): void {
    this.#delegate.stopping(this.#activation);
    this.#activation.beginStop();
  }

  takeBack(): void {
    if (this.#activation.inbox.backlog.messages === 0) return;
    const accepted = this.#takeAccepted();
    accepted.forEach((message) => void this.#refuseSelfAsk(message));
    this.waiting?.clear((message) => accepted.push(message));
    this.waiting = accepted;
  }

  failAccepted(error: RpcError): void {
    this.#takeAccepted().clear((message) => message.refuse(error));
  }

  abandon(): void {
    const text = `Endpoint ${quote(this.name)} was abandoned, because it did not stop within hookTimeoutMs`;
    this.#activation.abandon(new RpcError("TIMEOUT", text));
  }

  overran(stage: Stage): RpcError {
    const what = this.#activation.inbox.lifecycle.state === "stopped" ? "detached work" : stage;
    const text = `its ${what} did not end within hookTimeoutMs (${this.#delegate.setup.hookTimeoutMs})`;
    this.#delegate.reportOverrun(`Endpoint ${quote(this.name)} is abandoned: ${text}`);
    return startFailed(this.name, new RpcError("TIMEOUT", text));
  }

  setDeadline(): void {
    this.clearDeadline();
    this.#cancelDeadline = setDeadline(this.#delegate.setup.hookTimeoutMs, () => this.life.timedOut());
  }

  clearDeadline(): void {
    this.#cancelDeadline?.();
    this.#cancelDeadline = undefined;
  }

  forget(): void {
    this.#delegate.forget(this);
  }

  /** Takes back the endpoint's whole backlog, so that its senders stay held back and nothing is copied. */
  #takeAccepted(): Backlog {
    return this.#activation.inbox.replaceBacklog(this.#delegate.newBacklog());
  }

  /** Refuses a stopping endpoint's ask to its own key. The next endpoint starts only after it, so it would deadlock. */
  #refuseSelfAsk(message: InboxMessage): boolean {
    if (!(message instanceof LocalAsk)) return false;
    const text = `Endpoint ${quote(this.name)} is stopping, and takes no more asks through context.self`;
    message.refuse(new RpcError("ENDPOINT_NOT_FOUND", text));
    return true;
  }

  /** Forwards a send to `context.self` to the key's next owner, as no caller would retry it. False if it cannot. */
  #passOn(message: InboxMessage): boolean {
    const { passOn } = this.#delegate.setup;
    if (!passOn || message.wantsReply || !(message.source instanceof LocalRoute)) return false;
    try {
      passOn(message);
      message.finish();
    } catch (error) {
      message.refuse(error as RpcError);
    }
    return true;
  }

  #decided(refusal?: RpcError): void {
    this.#isUndecided = false;
    if (refusal) this.refuseWaiting(refusal);
    this.life.review();
  }

  #asRefusal(thrown: unknown): RpcError {
    if (thrown instanceof RpcError) return thrown;
    this.#delegate.events.handlerError(this.name, thrown, false);
    return startFailed(this.name, thrown);
  }
}
