// A service with the real SDK. It passes each ask on to the next service, if there is one.
import { NodeTracerProvider, SimpleSpanProcessor } from "@opentelemetry/sdk-trace-node";
import { RpcEnv } from "flintwire";
import { openTelemetry } from "flintwire/otel";

const exporter = {
  export(spans, done) {
    for (const span of spans) {
      const { name, kind, parentSpanContext } = span;
      process.send({
        ...span.spanContext(),
        name,
        kind,
        parentId: parentSpanContext?.spanId,
        pid: process.pid,
      });
    }
    done({ code: 0 });
  },
  shutdown: async () => {},
};
new NodeTracerProvider({ spanProcessors: [new SimpleSpanProcessor(exporter)] }).register();

const [name, nextUri] = process.argv.slice(2);
const env = await RpcEnv.create({ port: 0, interceptors: [openTelemetry()] });
const next = nextUri && env.endpointRef(nextUri);
const work = async () => {
  await new Promise((resolve) => setImmediate(resolve));
  return next ? `${name} ${await next.ask({ type: "work" })}` : name;
};
process.send(env.setupEndpoint(name, { receiveAndReply: { work } }).uri);
