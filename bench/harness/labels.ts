const LABELS: Record<string, string> = {
  plain: "flintwire, plain",
  protomux: "protomux-rpc",
  erlang: "Erlang gen_server",
  spark: "Spark",
  bare: "bare socket",
  "bare-piped": "bare socket, piped",
  upsert: "Postgres upsert",
  "row-lock": "Postgres row lock",
  restate: "Restate",
  grpc: "grpc-js",
  moleculer: "Moleculer",
  capnweb: "Cap’n Web",
  "piscina-sync": "piscina",
  "piscina-async": "piscina",
  "piscina-disabled": "piscina",
};

/** What the docs and the chart call a row. */
export const labelOf = (name: string): string => LABELS[name] ?? name;

/** A ratio to two digits, which is all that holds from one run to the next. */
export const formatRatio = (ratio: number): string =>
  ratio.toLocaleString("en-US", { minimumSignificantDigits: 2, maximumSignificantDigits: 2 });
