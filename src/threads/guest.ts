import { CallClock } from "../calls/call-clock.js";
import { EnvCaller } from "../calls/caller.js";
import type { EndpointRef } from "../calls/endpoint-ref.js";
import { ShapeTable } from "../codec/index.js";
import { asBuffer } from "../common/bytes.js";
import { CallScope, inScope } from "../common/call-scope.js";
import { ifPossible, RpcError } from "../common/errors.js";
import { queueMicrotask } from "../common/event-loop.js";
import { KeepAlive } from "../common/keep-alive.js";
import { checkOption, rules } from "../common/options.js";
import type { Peer } from "../common/ref.js";
import { valueTypesRule } from "../common/value-type.js";
import { nextTurn } from "../common/waiting.js";
import { type PayloadClasses, Payloads } from "../dialects/payloads.js";
import type { RunContext } from "../dispatch/context.js";
import { type Endpoint, HOOKS } from "../dispatch/endpoint.js";
import { Inbox } from "../dispatch/inbox.js";
import type { InboxDelegate } from "../dispatch/inbox-delegate.js";
import type { MessageSource } from "../dispatch/inbox-message.js";
import { MessageLoop } from "../dispatch/message-loop.js";
import { UserEndpoint } from "../dispatch/user-endpoint.js";
import { inboxCapacity } from "../flow/capacity.js";
import { ThreadPipe } from "../pipes/thread.js";
import { claimToStart } from "./claims.js";
import { ThreadConnection } from "./connection.js";
import { unpackDeadline } from "./deadlines.js";
import { packError, unpackError } from "./errors.js";
import { GuestCopies } from "./guest-copies.js";
import { fileWritesEnded, forwardOutput } from "./output.js";
import type { GuestMethods, GuestSetup, HostMethods } from "./protocol.js";
import { ThreadEnv } from "./thread-env.js";
import { goesAsHandle } from "./transfer.js";

interface EndpointModule {
  create(data: unknown): unknown;
  readonly classes: PayloadClasses;
}

/** The whole life of an endpoint's thread. It has an inbox of its own, which the host feeds. */
export async function runGuest(setup: GuestSetup): Promise<void> {
  const { limits, isIntercepted, isAlone, claims } = setup;
  const pipe = new ThreadPipe(setup.pipe);
  forwardOutput(pipe, setup.answers);
  const loading = loadModule(setup.moduleUrl);
  // A failure to load the module is ignored here. The host hears of it when it calls `start`.
  const { classes } = await loading.catch(() => ({ classes: {} }));
  const payloads = new Payloads(limits, classes, goesAsHandle);
  const keepAlive = new KeepAlive();
  const copies = new GuestCopies(new EnvCaller(new CallClock(limits.askTimeoutMs, keepAlive)));
  /** What handlers threw, by request, until the interceptors have let it through to onError. */
  const keptErrors = new Map<number | undefined, { readonly error: unknown; readonly scope?: CallScope }>();
  const keptPeers = new Map<string | undefined, Peer>();
  let user: UserEndpoint;
  let inbox: Inbox;
  let sender: MessageSource | undefined;

  const methods: GuestMethods = {
    async start(data) {
      const self = copies.restore(setup.self) as EndpointRef;
      user = new UserEndpoint(self.name, await (await loading).create(data));
      host.tell("loaded", { concurrency: user.concurrency, hooks: HOOKS.filter((hook) => user.has(hook)) });
      inbox = new Inbox(inboxOwner(self), self, endpointOf(user));
      inbox.isAlone = isAlone.atStart;
      await inTurn(() => (inbox.isAlone = isAlone.later));
      return packError(inbox.lifecycle.error, payloads);
    },
    sender({ peer, identity }) {
      // Cloning has made plain bytes of the certificate's Buffers.
      const { certificate = {} } = identity ?? {};
      for (const [key, value] of Object.entries(certificate)) {
        if (value instanceof Uint8Array) Reflect.set(certificate, key, asBuffer(value));
      }
      sender = sourceFor(copies.peer(peer), identity);
    },
    keepPeer: (peer) => keptPeers.set(peer.id, copies.peer(peer)),
    dropPeer(id) {
      keptPeers.delete(id);
      if (sender?.peer.id === id) sender = undefined;
    },
    refMoved: ({ ticket, peer }) => copies.refMoved(ticket, peer),
    hook({ name, peerId, thrownBy, ...packed }) {
      const peer = keptPeers.get(peerId);
      const run = (context: RunContext): unknown => {
        const { error, scope } = keptErrors.get(thrownBy) ?? { error: unpackError(packed) };
        return inScope(scope, () => user.runHook({ name, peer, error }, context));
      };
      return inTurn(run, name === "onError");
    },
    forgetError: (request) => keptErrors.delete(request),
    async ping() {},
    stopping: () => inbox.announceStop(),
    async stop() {
      await inbox.stop();
      void exitWhenDone();
      return inbox.unfinished === 0 && !host.native.offersStreams;
    },
  };

  const host = new ThreadConnection<HostMethods>(pipe, {
    limits,
    payloads,
    keepAlive,
    methods,
    shapes: new ShapeTable(limits.maxShapes),
    tickets: copies,
    deliver(message) {
      message.source = sender as MessageSource;
      if (unpackDeadline(message)) inbox.post(message);
      else message.refuse(new RpcError("TIMEOUT", "The ask timed out on its way to a thread"));
      return undefined;
    },
    // Only a fault closes the connection from the guest's side, so throw: the host then sees a crash.
    closed: (reason) =>
      queueMicrotask(() => {
        throw reason;
      }),
  });
  copies.host = host;
  host.native.outbox = copies;

  /** A message source that answers over the host's connection, but shows the original caller's peer and identity. */
  function sourceFor(peer: Peer, identity: MessageSource["identity"]): MessageSource {
    const { native } = host;
    return {
      peer,
      identity,
      read(message) {
        if (!claimToStart(claims, message.idLow)) throw new RpcError("ABORTED", "The message was taken back");
        native.read(message);
      },
      reply: (message, value) => native.reply(message, message.endpoint === "ask" ? value : undefined),
      replyThrown: (message, error) => native.replyThrown(message, error),
      refuse: (message, error) => native.refuse(message, error),
      handlerThrew: (message) => native.handlerThrew(message),
      detached: (message) => host.tell("detached", message.idLow),
      finished: (message) => native.finished(message),
    };
  }

  function endpointOf(user: UserEndpoint): Endpoint {
    return {
      concurrency: user.concurrency,
      has: (hook) => user.has(hook),
      handle(_kind, content, context, message) {
        const kind = message.endpoint as "ask" | "send";
        if (!isIntercepted) return user.handle(kind, content, context);
        return copies.scopes.run(message.idLow, () => {
          message.scope = new CallScope();
          return user.handle(kind, content, context);
        });
      },
      runHook: (hook, context) =>
        hook.message && isIntercepted
          ? keptErrors.set(hook.message.idLow, { error: hook.error, scope: hook.message.scope })
          : user.runHook(hook, context),
    };
  }

  function inboxOwner(self: EndpointRef): InboxDelegate {
    return {
      env: new ThreadEnv(host, copies, setup.answers, limits.lookupTimeoutMs, self.address),
      limits,
      crowded: inboxCapacity(limits).crowded,
      loop: new MessageLoop(),
      // The host's inbox already reports handlers' errors, so only hooks' errors are passed to the host.
      events: {
        handlerError(_name, error, isHeard, message) {
          if (!message) ifPossible(() => host.ask("hookThrew", { ...packError(error, payloads), isHeard }));
        },
        slowHandler() {},
        warning: (text) => host.tell("warning", text),
      },
      stopRequested: () => host.tell("stop"),
      retired() {},
    };
  }

  /** Resolves when `task` has had its turn in the inbox, and has ended or detached. */
  function inTurn(task: (context: RunContext) => unknown, isOnError = false): Promise<void> {
    return new Promise((resolve) => {
      const run = (context: RunContext): unknown => {
        let outcome: unknown;
        try {
          outcome = task(context);
          // The inbox must get the hook's own promise, to see whether that is an ask to itself.
          return outcome;
        } finally {
          Promise.allSettled([outcome]).then(() => resolve());
        }
      };
      inbox.postTask(run, isOnError);
    });
  }

  async function exitWhenDone(): Promise<void> {
    await inbox.until(() => inbox.unfinished === 0);
    await host.native.whenStreamsEnd();
    await nextTurn();
    await fileWritesEnded();
    process.exit(0);
  }
}

async function loadModule(url: string): Promise<EndpointModule> {
  const loaded = await import(url);
  // A module that was compiled to CommonJS has its exports one level down.
  const { default: create, errors = [], types } = loaded.default?.__esModule ? loaded.default : loaded;
  if (typeof create !== "function") {
    throw new RpcError("INVALID_OPTION", "its default export must be a function that returns the endpoint");
  }
  checkOption("export errors", errors, rules.errorClasses);
  if (types !== undefined) checkOption("export types", types, valueTypesRule);
  return { create, classes: { errors, types } };
}
