import {
  type Attributes,
  type Context,
  context,
  type Histogram,
  type MeterProvider,
  metrics,
  propagation,
  ROOT_CONTEXT,
  SpanKind,
  SpanStatusCode,
  type TracerProvider,
  trace,
} from "@opentelemetry/api";
import type { Call } from "../calls/interceptors.js";
import type { RpcAddress } from "../common/address.js";
import { clockMs } from "../common/clock.js";
import { messageOf } from "../common/errors.js";
import { checkOptions, rules } from "../common/options.js";
import { printable } from "../common/text.js";
import type { IncomingCall, Interceptor } from "../env/endpoint.js";
import { KnownNames, keyOf, methodOf, OTHER, peerOf, serverOf, statusOf } from "./attributes.js";
import { afterStreams, type Failure } from "./stream-ends.js";

export interface OpenTelemetryOptions {
  /** Default: the global one. */
  readonly tracerProvider?: TracerProvider | undefined;
  /** Default: the global one, as it is at this call. */
  readonly meterProvider?: MeterProvider | undefined;
}

export const SCOPE = "flintwire";
/** The boundaries that the conventions give, so that these histograms add up with other RPC systems'. */
const BUCKETS_SECONDS = [0.005, 0.01, 0.025, 0.05, 0.075, 0.1, 0.25, 0.5, 0.75, 1, 2.5, 5, 7.5, 10];

/** The client's or the server's half of the instruments. */
interface Side {
  readonly durations: Histogram;
  readonly names: KnownNames;
}

/**
 * An interceptor that gives each call a span on both sides, linked through its metadata, and times it.
 *
 * @example
 * const env = await RpcEnv.create({ port: 7077, interceptors: [openTelemetry()] });
 */
export function openTelemetry(options: OpenTelemetryOptions = {}): Interceptor {
  checkOptions("openTelemetry", options, { tracerProvider: rules.object, meterProvider: rules.object });
  const tracer = (options.tracerProvider ?? trace).getTracer(SCOPE);
  const meter = (options.meterProvider ?? metrics).getMeter(SCOPE);
  const sideFor = (name: string): Side => ({
    durations: meter.createHistogram(`rpc.${name}.call.duration`, {
      unit: "s",
      advice: { explicitBucketBoundaries: BUCKETS_SECONDS },
    }),
    names: new KnownNames(),
  });
  const client = sideFor("client");
  const server = sideFor("server");

  async function observe(
    call: Call | IncomingCall,
    kind: SpanKind,
    parent: Context,
    proceed: () => Promise<unknown>,
  ): Promise<unknown> {
    const isIncoming = "context" in call;
    const { durations, names } = isIncoming ? server : client;
    const { endpoint } = call;
    const method = methodOf(call);
    const attributes: Attributes = { "rpc.system.name": SCOPE, "rpc.method": method };
    const serverAddress = (): RpcAddress | undefined =>
      isIncoming ? call.context.env.address : call.peer.address;
    const details = {
      ...serverOf(serverAddress()),
      ...keyOf(endpoint),
      ...(isIncoming && peerOf(call.peer)),
    };
    // A spread that gains keys would give each copy a V8 class of its own, which slows the call.
    const span = tracer.startSpan(
      method,
      { kind, attributes: Object.assign({}, attributes, details) },
      parent,
    );
    const startedAt = clockMs();

    const end = (failure: Failure): void => {
      const errorType = failure && names.errorType(failure.thrown);
      if (failure) {
        attributes["error.type"] = errorType;
        span.setStatus({ code: SpanStatusCode.ERROR, message: printable(messageOf(failure.thrown)) });
      }
      attributes["rpc.method"] = names.method(endpoint, method, errorType);
      if (attributes["rpc.method"] === OTHER)
        span.updateName(SCOPE).setAttribute("rpc.method_original", method);
      attributes["rpc.status_code"] = statusOf(failure);
      // Only now is it known which member or owner a call went to, and over which socket.
      if (!isIncoming) span.setAttributes({ ...serverOf(serverAddress()), ...peerOf(call.peer) });
      span.setAttributes(attributes).end();
      if (!isIncoming) Object.assign(attributes, names.server(serverAddress()));
      durations.record((clockMs() - startedAt) / 1000, attributes);
    };

    let reply: unknown;
    try {
      reply = await context.with(trace.setSpan(parent, span), proceed);
    } catch (thrown) {
      end({ thrown });
      throw thrown;
    }
    afterStreams(call.kind === "ask" ? reply : undefined, end);
    return reply;
  }

  return {
    outgoing(call: Call, next: () => Promise<unknown>): Promise<unknown> {
      const kind = call.kind === "ask" ? SpanKind.CLIENT : SpanKind.PRODUCER;
      return observe(call, kind, context.active(), () => {
        propagation.inject(context.active(), call.metadata);
        return next();
      });
    },
    incoming(call: IncomingCall, next: () => Promise<unknown>): Promise<unknown> {
      const kind = call.kind === "ask" ? SpanKind.SERVER : SpanKind.CONSUMER;
      // From the root, because whatever is active here belongs to the socket or to an earlier message.
      return observe(call, kind, propagation.extract(ROOT_CONTEXT, call.metadata), next);
    },
  };
}
