import { RpcError } from "../common/errors.js";

// At most one endpoint of a key runs at a time, detached work included. The one exception is an endpoint
// that overran hookTimeoutMs: it is abandoned, and the key goes on without it.
//
//   absent ──review──► starting ──started──► serving
//      ▲                   │ stop, discard, startFailed │ stop, discard
//      └───ended─────── stopping ◄──────────────────────┘
//
// A message is either accepted by the current endpoint, or waits for the next. Messages keep their order,
// and those that wait are refused all together or not at all. Nothing here does I/O or reads a clock.

export type KeyState = "absent" | "starting" | "serving" | "stopping";

/** The user's code that a start or a stop is waiting for. Each stage has hookTimeoutMs. */
export type Stage = "create" | "onStart" | "handler" | "onStop";

/** The questions and commands that KeyLife has for its key. `Right` is the proof that this process owns the key. */
export interface KeyActions<Right> {
  readonly hasWaiting: boolean;
  /** Returns proof that we own the key, an error if we do not, or undefined if `review` follows once that is known. */
  claim(): Right | RpcError | undefined;
  /** Begins to make an endpoint, which accepts the waiting messages. Returns the error if there is no room. */
  start(right: Right): RpcError | undefined;
  refuseWaiting(error: RpcError): void;
  /** Makes the endpoint accept no more messages. It handles what it has, and then runs onStop. */
  beginStop(): void;
  /** Takes the endpoint's queued messages from it, and puts them ahead of those that wait for the next endpoint. */
  takeBack(): void;
  failAccepted(error: RpcError): void;
  /** Fires the endpoint's signals, and never runs its code again. */
  abandon(): void;
  /** Warns that `stage` has run out of time. Returns the error that callers get if this fails the start. */
  overran(stage: Stage): RpcError;
  /** Has `timedOut` called after hookTimeoutMs, in place of any earlier deadline. */
  setDeadline(): void;
  clearDeadline(): void;
  /** Deletes the key's record, since it has no endpoint and no messages. */
  forget(): void;
}

/** The life of one key on one host. Each method is an event. */
export class KeyLife<Right> {
  state: KeyState = "absent";
  readonly #key: KeyActions<Right>;
  #stage: Stage | undefined = undefined;
  /** Whether the next endpoint is to start even if no message waits. */
  #isWanted = false;

  constructor(key: KeyActions<Right>) {
    this.#key = key;
  }

  /** Whether a new message goes to the current endpoint. Otherwise it waits. */
  get accepts(): boolean {
    return this.state === "starting" || this.state === "serving";
  }

  get #isInStart(): boolean {
    return this.#stage === "create" || this.#stage === "onStart";
  }

  /** Starts an endpoint if it can. Call this when a message begins to wait, or `claim` may give a new answer. */
  review(): void {
    if (this.accepts) return;
    const key = this.#key;
    if (key.hasWaiting || this.#isWanted) {
      const right = key.claim();
      if (right === undefined) return;
      const refusal = right instanceof RpcError ? right : this.#startIfAbsent(right);
      if (!refusal) return;
      this.#isWanted = false;
      key.refuseWaiting(refusal);
    }
    if (this.state === "absent" && !key.hasWaiting) key.forget();
  }

  /** The user's code for `stage` begins. A handler has a deadline only once the stop has begun. */
  entered(stage: Stage): void {
    if (stage === "handler" && this.state !== "stopping") return;
    this.#stage = stage;
    this.#key.setDeadline();
  }

  started(): void {
    this.#stage = undefined;
    this.#key.clearDeadline();
    if (this.state === "starting") this.state = "serving";
    else this.entered("handler");
  }

  startFailed(error: RpcError): void {
    this.stop();
    this.entered("handler");
    this.#key.failAccepted(error);
  }

  /** Stops the endpoint once it has handled the messages that it has accepted. */
  stop(): void {
    if (!this.accepts) return;
    const isServing = this.state === "serving";
    this.state = "stopping";
    if (isServing) this.entered("handler");
    this.#key.beginStop();
  }

  /** Stops the endpoint ahead of its queued messages. With `isWanted`, a new one starts even if no message waits. */
  discard(isWanted = false): void {
    if (this.state === "absent") return;
    this.#isWanted ||= isWanted;
    this.#key.takeBack();
    this.stop();
    this.review();
  }

  timedOut(): void {
    if (!this.#stage) return;
    const error = this.#key.overran(this.#stage);
    const isInStart = this.#isInStart;
    this.stop();
    if (isInStart) this.#key.failAccepted(error);
    else this.#key.takeBack();
    this.#key.abandon();
    this.ended();
  }

  /** Called when the endpoint has run onStop, and has no work from detached() and no open stream left. */
  ended(): void {
    this.state = "absent";
    this.#stage = undefined;
    this.#key.clearDeadline();
    this.review();
  }

  #startIfAbsent(right: Right): RpcError | undefined {
    if (this.state !== "absent") return undefined;
    const refusal = this.#key.start(right);
    if (refusal) return refusal;
    this.state = "starting";
    this.#isWanted = false;
    return undefined;
  }
}
