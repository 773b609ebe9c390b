import type { MessagePort } from "node:worker_threads";
import { messageOf, RpcError } from "../../../common/errors.js";
import { checkOption, rules } from "../../../common/options.js";
import { quote } from "../../../common/text.js";
import type { EndpointRef } from "../../calls/endpoint-ref.js";
import { checkEndpoint, type Handle, toHandle } from "../../dispatch/handlers.js";
import { asHandlerError, DetachedReply, isThenable, Refusal } from "../../dispatch/outcomes.js";
import type { EndpointDefinition } from "../../endpoint.js";
import { ThreadCodec } from "../codec.js";
import type {
  Envelope,
  Failure,
  GuestSetup,
  HookCall,
  HookName,
  Packet,
  Side,
  ToGuest,
} from "../protocol.js";
import { GuestHandlerContext, GuestHookContext } from "./context.js";
import { HostCalls } from "./host-calls.js";

const HEARD_HOOKS: readonly HookName[] = ["onError", "onConnected", "onDisconnected", "onNetworkError"];

interface GuestRun {
  readonly id: number;
  readonly kind: Side | HookName;
  readonly context: GuestHookContext;
  readonly controller: AbortController;
  readonly message?: Packet;
}

/** Runs an endpoint's code in its thread. What runs when is up to the host. */
export class Guest {
  readonly #setup: GuestSetup;
  readonly #host: HostCalls;
  readonly #stopping = new AbortController();
  readonly #handling = new Map<number, AbortController>();
  /** What runs threw, until onError has its turn. */
  readonly #thrown = new Map<number, unknown>();
  #endpoint: EndpointDefinition = {};
  #handles!: Record<Side, Handle>;

  constructor(port: MessagePort, setup: GuestSetup) {
    this.#setup = setup;
    this.#host = new HostCalls(port, setup);
  }

  serve(): void {
    const host = this.#host;
    const { link, values } = host;
    link.listen<ToGuest>({
      ...values.streams.notices,
      load: (self, data) => {
        host.self = values.unpack(self) as EndpointRef;
        this.#load(data).catch((thrown: unknown) => link.tell("loadFailed", values.packFailure(thrown)));
      },
      handle: (id, envelope, message) => this.#handle(id, envelope, message),
      runHook: (id, call, error) => this.#runHook(id, call, error),
      forgetError: (id) => this.#thrown.delete(id),
      abort: (id, reason) => this.#handling.get(id)?.abort(values.unpackFailure(reason)),
      answer: (id, outcome, target) => host.answered(id, outcome, target),
      peerChanged: (peer) => host.borrowed.toPeer(peer),
      stopping: (reason) => this.#stopping.abort(values.unpackFailure(reason)),
      // A thread's output goes by way of the host, and what is still queued would be lost.
      exit: () => process.stdout.end(() => process.stderr.end(() => process.exit())),
    });
  }

  async #load(data: Packet): Promise<void> {
    const { self, values, link } = this.#host;
    const loaded = await import(this.#setup.moduleUrl);
    // A module that was compiled to CommonJS has its exports one level down.
    const { default: create, errors = [] } = loaded.default?.__esModule ? loaded.default : loaded;
    if (typeof create !== "function") {
      throw new RpcError("INVALID_OPTION", "its default export must be a function that returns the endpoint");
    }
    checkOption("export errors", errors, rules.errorClasses);
    values.codec = new ThreadCodec(this.#setup.limits, errors);
    const endpoint: unknown = await create(values.unpack(data));
    checkEndpoint(self.name, endpoint);
    this.#endpoint = endpoint;
    this.#handles = {
      receive: toHandle(self.name, endpoint, "receive"),
      receiveAndReply: toHandle(self.name, endpoint, "receiveAndReply"),
    };
    const hooks = HEARD_HOOKS.filter((hook) => endpoint[hook] !== undefined);
    link.tell("loaded", { concurrency: endpoint.concurrency ?? 1, hooks });
  }

  #handle(id: number, envelope: Envelope, packet: Packet): void {
    const controller = new AbortController();
    const context = new GuestHandlerContext(this.#host, controller, envelope);
    this.#handling.set(id, controller);
    this.#run({ id, kind: envelope.side, context, controller, message: packet }, envelope.isAlone, () =>
      this.#handles[envelope.side](this.#host.values.unpack(packet), context),
    );
  }

  #runHook(id: number, { hook, isAlone, peer, thrownBy }: HookCall, error: Failure | undefined): void {
    const { borrowed, values } = this.#host;
    const parameters: unknown[] = [];
    if (peer) parameters.push(borrowed.toPeer(peer));
    if (error) parameters.push(values.unpackFailure(error));
    if (thrownBy !== undefined) {
      parameters.push(this.#thrown.get(thrownBy));
      this.#thrown.delete(thrownBy);
    }
    const controller = this.#stopping;
    const context = new GuestHookContext(this.#host, controller);
    const method = this.#endpoint[hook];
    this.#run({ id, kind: hook, context, controller }, isAlone, () =>
      method ? Reflect.apply(method, this.#endpoint, [...parameters, context]) : undefined,
    );
  }

  #run(run: GuestRun, isAlone: boolean, invoke: () => unknown): void {
    const failed = (thrown: unknown): void => this.#failed(run, thrown);
    const returned = (value: unknown): void => {
      if (value instanceof DetachedReply) this.#detach(run, value.promise);
      else this.#succeeded(run, value);
    };
    if (isAlone) this.#host.loneRun = run.context;
    try {
      const outcome = this.#host.during(run.id, invoke);
      if (isThenable(outcome)) Promise.resolve(outcome).then(returned, failed);
      else returned(outcome);
    } catch (thrown) {
      failed(thrown);
    }
  }

  #detach(run: GuestRun, reply: Promise<unknown>): void {
    this.#leaveSlot(run);
    this.#host.link.tell("detached", run.id);
    reply.then(
      (value) => this.#succeeded(run, value),
      (thrown: unknown) => this.#failed(run, thrown),
    );
  }

  #succeeded(run: GuestRun, value: unknown): void {
    const { values, self } = this.#host;
    const reply = { open: 0, abort: (reason: RpcError): void => run.controller.abort(reason) };
    try {
      this.#end(run, run.kind === "receiveAndReply" ? values.pack(value, { reply }) : undefined);
    } catch (cause) {
      const code = cause instanceof RpcError ? cause.code : "UNENCODABLE";
      const text = `The reply of ${quote(self.name)} cannot be sent: ${messageOf(cause)}`;
      this.#failed(run, new Refusal(code, text, { delivery: "handled" }));
    }
  }

  #failed(run: GuestRun, thrown: unknown): void {
    for (const each of run.message?.attachments ?? []) {
      if (each.kind === "stream") this.#host.values.streams.releaseIfUnread(each.id);
    }
    const isRefusal = thrown instanceof Refusal && run.context instanceof GuestHandlerContext;
    if (this.#endpoint.onError && !isRefusal && run.kind !== "onError") this.#thrown.set(run.id, thrown);
    this.#end(run, this.#host.values.packFailure(isRefusal ? thrown : asHandlerError(thrown)));
  }

  #end(run: GuestRun, outcome: Packet | undefined): void {
    this.#leaveSlot(run);
    this.#handling.delete(run.id);
    this.#host.link.tell("ended", run.id, outcome);
  }

  #leaveSlot({ context }: GuestRun): void {
    if (this.#host.loneRun === context) this.#host.loneRun = undefined;
  }
}
