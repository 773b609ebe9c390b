const LABELS: Record<string, string> = {
  "flintwire-async": "flintwire, async handler",
  "flintwire-plain": "flintwire, plain",
  "flintwire-spark": "flintwire, Spark dialect",
  "flintwire-unix": "flintwire, Unix socket",
  "flintwire-value": "flintwire, stream value",
  "released-plain": "released, plain",
  protomux: "protomux-rpc",
  erlang: "Erlang gen_server",
  spark: "Spark",
  "spark-stream": "Spark, TransportClient.stream",
  bare: "bare socket",
  "bare-piped": "bare socket, from createReadStream",
  "bare-start": "bare Node start",
  upsert: "Postgres upsert, no RPC",
  "row-lock": "Postgres row lock, no RPC",
  restate: "Restate",
  grpc: "grpc-js",
  moleculer: "Moleculer",
  capnweb: "Cap’n Web",
};

/** What the docs and the chart call a row. */
export const labelOf = (name: string): string => LABELS[name] ?? name;
