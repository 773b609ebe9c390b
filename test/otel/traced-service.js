// A service with the real SDK. It passes each ask on to the next service, if there is one.
import { NodeTracerProvider, SimpleSpanProcessor } from "@opentelemetry/sdk-trace-node";
import { RpcEnv } from "flintwire";
import { openTelemetry } from "flintwire/otel";
import relay from "./relay.js";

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

const [name, nextUri, place] = process.argv.slice(2);
const env = await RpcEnv.create({ port: 0, interceptors: [openTelemetry()] });
const data = { name, next: nextUri && env.endpointRef(nextUri) };
const { uri } =
  place === "a worker thread"
    ? env.setupIsolatedEndpoint(name, new URL("./relay.js", import.meta.url), { data })
    : env.setupEndpoint(name, relay(data));
process.send(uri);
