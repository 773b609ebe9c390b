import type { Ask, AskCarrier } from "../calls/ask.js";
import type { ShapeTable } from "../codec/index.js";
import { onAbort } from "../common/abort-watch.js";
import { RpcError } from "../common/errors.js";
import type { KeepAlive } from "../common/keep-alive.js";
import type { Limits } from "../common/limits.js";
import type { ConnectionSetup } from "../dialects/connection.js";
import { NativeConnection } from "../dialects/native/connection.js";
import type { Payloads } from "../dialects/payloads.js";
import type { InboxMessage } from "../dispatch/inbox-message.js";
import { asHandlerError, unsendableReply } from "../dispatch/outcomes.js";
import { inboxCapacity } from "../flow/capacity.js";
import type { ThreadPipe } from "../pipes/thread.js";
import { TransportContext } from "../transport/context.js";
import { type PostedHandles, ThreadHandles, type Tickets } from "./handles.js";

type Methods<T> = Record<keyof T, (value: never, message: InboxMessage) => unknown>;
type Asked<T> = {
  [Name in keyof T]: T[Name] extends (...all: never[]) => Promise<unknown> ? Name : never;
}[keyof T];

/** The prefix of a method's name on the connection. No other name there starts with it. */
const METHOD = ".";
const NO_LIMITS = { connectionTimeoutMs: Infinity, maxFrameBytes: Infinity, maxUnsentBytes: Infinity };

export interface ThreadConnectionSetup extends Pick<ConnectionSetup, "deliver"> {
  readonly limits: Limits;
  readonly payloads: Payloads;
  readonly shapes: ShapeTable;
  readonly keepAlive: KeepAlive;
  readonly tickets: Tickets;
  readonly methods: object;
  closed(reason: RpcError): void;
}

class MethodCall implements Ask {
  carrier: AskCarrier | undefined = undefined;
  requestId = 0;
  serial = 0;
  resolve!: (reply: unknown) => void;
  reject!: (error: unknown) => void;
  readonly promise = new Promise((resolve, reject) => Object.assign(this, { resolve, reject }));
}

/** Either end of the native connection between a host and its guest, and their calls to each other's methods. */
export class ThreadConnection<Theirs extends Methods<Theirs>> {
  readonly native: NativeConnection;
  readonly #pipe: ThreadPipe;

  constructor(pipe: ThreadPipe, setup: ThreadConnectionSetup) {
    const { limits, methods, tickets, payloads } = setup;
    const { window } = inboxCapacity(limits);
    const handles = new ThreadHandles(pipe, tickets, payloads);
    pipe.onObject = (posted) =>
      Array.isArray(posted)
        ? Reflect.get(methods, posted[0])(posted[1])
        : handles.receive(posted as PostedHandles);
    let native!: NativeConnection;
    new TransportContext(NO_LIMITS).start({ pipe, wasDialled: false }, (client) => {
      native = new NativeConnection({
        ...setup,
        client,
        peer: { id: "thread", address: undefined },
        handles,
        theirLimits: limits,
        ourWindow: window,
        theirWindow: window,
        // The host reports a guest's lost sends as it makes them, and a crash as a whole.
        letters: { deadLetter() {} },
        closed: (_, reason) => setup.closed(reason),
        deliver(message) {
          if (!message.endpoint.startsWith(METHOD)) return setup.deliver(message);
          void serve(message, (value) => Reflect.get(methods, message.endpoint.slice(1))(value, message));
          return undefined;
        },
      });
      return native;
    });
    this.native = native;
    this.#pipe = pipe;
  }

  /** Calls a method of the other side, and awaits its result. `signal` aborts that side's work, which still answers. */
  ask<Name extends Asked<Theirs> & string>(
    name: Name,
    value?: Parameters<Theirs[Name]>[0],
    signal?: AbortSignal,
  ): ReturnType<Theirs[Name]> {
    const call = new MethodCall();
    this.native.writeAsk({ name: METHOD + name, address: undefined }, value, undefined, call, Infinity);
    const cancel = (): void => this.native.abandon(call, new RpcError("ABORTED", "The caller aborted"));
    if (signal?.aborted) cancel();
    return call.promise.finally(signal && onAbort(signal, cancel)) as never;
  }

  /** Calls a method of the other side with no reply. The call stays in order with the asks and replies. */
  tell<Name extends Exclude<keyof Theirs, Asked<Theirs>>>(
    name: Name,
    value?: Parameters<Theirs[Name]>[0],
  ): void {
    this.#pipe.postObject([name, value]);
  }
}

/** Answers an ask with what `work` gives. The work starts at once, so asks keep their order. */
export async function serve(message: InboxMessage, work: (content: unknown) => unknown): Promise<void> {
  const { source } = message;
  try {
    source.read(message);
    const reply = await work(message.content);
    try {
      source.reply(message, reply);
    } catch (cause) {
      throw unsendableReply(message.endpoint, cause);
    }
  } catch (error) {
    if (error instanceof RpcError) source.refuse(message, error);
    else source.replyThrown(message, asHandlerError(error));
  }
  message.finish();
}
