import type * as http from "node:http";
import type { TLSSocket } from "node:tls";
import { onAbort } from "../../common/abort-watch.js";
import { ifPossible, messageOf, RpcError, type RpcErrorCode } from "../../common/errors.js";
import { printable, quote } from "../../common/text.js";
import { setDeadline } from "../../common/waiting.js";
import type { EtcdOptions } from "./options.js";

/** Every answer of etcd has a header. Its 64-bit numbers are strings, and a field that is 0 or false is absent. */
export interface Answer {
  readonly header: { readonly revision?: string };
}

export interface Request {
  readonly path: string;
  readonly body: object;
  readonly token?: string | undefined;
  /** Given only for a watch, which runs until this signal fires. */
  readonly signal?: AbortSignal | undefined;
}

const MAX_ANSWER_BYTES = 64 * 1024 * 1024;
const NEWLINE = 0x0a;
const QUIET_WATCH_PROBE_MS = 5000;
/** The gRPC statuses that every etcd server would give alike. Not 8, from one that lags, or 9, from a learner. */
const VERDICTS = new Set([3, 5, 6, 7, 11, 16]);
/** Matches the refusals that every etcd server would give alike, but under another gRPC status or none. */
const OTHER_VERDICTS = /^auth: |authentication is not enabled|database space exceeded/;
const ABOUT_AUTH = /auth|user name|permission denied/i;
const ABOUT_TLS = /CERT|TLS|SSL|EPROTO|UNABLE_TO_/;
const CLIENT_AUTH_OID = "1.3.6.1.5.5.7.3.2";

/** The likely causes of failures in which etcd's own words do not help. */
const CAUSES = {
  commonName:
    "With authentication on, etcd's gateway takes only a client certificate that has no Common Name",
  clientAuth: "Its certificate lacks the clientAuth usage, which the gateway needs to dial its own server",
  gatewayOff: "If this is etcd, turn on enable-grpc-gateway, which is off when 3.4 runs with --config-file",
  grpcPort: "If etcd has --listen-client-http-urls, give those URLs, since the others serve only gRPC",
};

/** One member of an etcd cluster, through its JSON gateway. */
export class EtcdEndpoint {
  readonly #origin: string;
  readonly #client: Pick<typeof http, "Agent" | "request">;
  readonly #agent: http.Agent;
  readonly #timeoutMs: number;

  constructor(url: string, { tls, timeoutMs = 2000 }: EtcdOptions) {
    this.#origin = new URL(url).origin;
    // The HTTP module is loaded only here, so that programs without etcd never load it.
    this.#client = this.#origin.startsWith("https:")
      ? process.getBuiltinModule("node:https")
      : process.getBuiltinModule("node:http");
    // Resume no TLS session: a resumed one does not show the server's certificate, which `#read` may need.
    const options = { ...tls, keepAlive: true, maxCachedSessions: 0 };
    this.#agent = new this.#client.Agent(options);
    this.#timeoutMs = timeoutMs;
  }

  async call<A extends Answer>(request: Request): Promise<A> {
    let first: A | undefined;
    // Read to the end, so that the socket is kept for the next call.
    for await (const answer of this.stream<A>(request)) first ??= answer;
    return first as A;
  }

  /** Yields one answer for each line. A call must end within the timeout, and a watch must begin within it. */
  async *stream<A extends Answer>(request: Request): AsyncGenerator<A> {
    const { signal } = request;
    const stop = new AbortController();
    const stopListening = signal && onAbort(signal, () => stop.abort());
    const cancelTimeout = setDeadline(this.#timeoutMs, () =>
      stop.abort(this.#error("CONNECT_FAILED", `did not answer within ${this.#timeoutMs} ms`)),
    );
    try {
      signal?.throwIfAborted();
      const response = await this.#post(request, stop.signal);
      const { statusCode, socket } = response;
      if (signal) socket.setKeepAlive(true, QUIET_WATCH_PROBE_MS).unref();
      for await (const line of linesOf(response)) {
        if (signal) cancelTimeout();
        yield this.#read(line, statusCode, socket as TLSSocket) as A;
      }
    } catch (cause) {
      if (!signal?.aborted) throw this.#explain(stop.signal.reason ?? cause);
    } finally {
      cancelTimeout();
      stopListening?.();
    }
  }

  #post(request: Request, signal: AbortSignal): Promise<http.IncomingMessage> {
    const headers = {
      "content-type": "application/json",
      // Without this header, an etcd member that is cut off from its leader would keep a watch open and silent.
      "grpc-metadata-hasleader": "true",
      ...(request.token && { authorization: request.token }),
    };
    return new Promise((resolve, reject) => {
      const options = { method: "POST", agent: this.#agent, headers, signal };
      let hasAnswered = false;
      const sent = this.#client.request(`${this.#origin}/v3/${request.path}`, options, (response) => {
        hasAnswered = true;
        resolve(response);
      });
      sent.on("error", (error: NodeJS.ErrnoException) => {
        // Retry if the server closed a kept-alive socket just as we used it.
        const wasStale = sent.reusedSocket && error.code === "ECONNRESET" && !hasAnswered;
        if (wasStale) resolve(this.#post(request, signal));
        else reject(error);
      });
      sent.end(JSON.stringify(request.body));
    });
  }

  /** Parses one line of a response, or throws its error. A streaming method wraps these in `result` and `error`. */
  #read(line: string, status: number | undefined, socket: Partial<TLSSocket>): Answer {
    const json = ifPossible(() => JSON.parse(line));
    const answer = json?.result ?? json;
    if (status === 200 && answer?.header) return answer;
    const failure = typeof json?.error === "object" ? json.error : json;
    const grpcStatus: unknown = failure?.grpc_code ?? failure?.code;
    if (typeof grpcStatus !== "number" || typeof failure.message !== "string") {
      if (line.startsWith("CommonName of client"))
        throw this.#error("AUTH_FAILED", `refused the certificate. ${CAUSES.commonName}`);
      const problem = `is not etcd's v3 gateway: it answered HTTP ${status} with ${quote(line.trim())}`;
      throw this.#error("PROTOCOL_ERROR", status === 404 ? `${problem}. ${CAUSES.gatewayOff}` : problem);
    }
    const text = printable(failure.message);
    if (VERDICTS.has(grpcStatus) || OTHER_VERDICTS.test(text))
      throw this.#error(ABOUT_AUTH.test(text) ? "AUTH_FAILED" : "REQUEST_FAILED", `refused: ${text}`);
    const usages = text.startsWith("etcdserver: ") ? undefined : socket.getPeerCertificate?.()?.ext_key_usage;
    const cause = usages && !usages.includes(CLIENT_AUTH_OID) ? `. ${CAUSES.clientAuth}` : "";
    throw this.#error("CONNECT_FAILED", `is unavailable: ${text}${cause}`);
  }

  #explain(cause: unknown): RpcError {
    if (cause instanceof RpcError) return cause;
    const { code = "" } = cause as NodeJS.ErrnoException;
    const text = printable(messageOf(cause).trim() || code);
    // Cut off the value that Node quotes in such an error, since it may be a private key or its passphrase.
    if (/^ERR_(OSSL|INVALID_ARG)/.test(code))
      return new RpcError("INVALID_OPTION", `Invalid option tls: ${text.split(" Received")[0]}`);
    if (code.startsWith("HPE_"))
      return this.#error("PROTOCOL_ERROR", `does not speak HTTP: ${text}. ${CAUSES.grpcPort}`);
    if (ABOUT_TLS.test(code)) return this.#error("TLS_FAILED", `failed the TLS handshake: ${text}`);
    return this.#error("CONNECT_FAILED", `cannot be reached: ${text}`);
  }

  #error(code: RpcErrorCode, problem: string): RpcError {
    return new RpcError(code, `etcd at ${this.#origin} ${problem}`);
  }
}

/** Splits a response into lines. An empty body counts as one line. */
async function* linesOf(response: AsyncIterable<Buffer>): AsyncGenerator<string> {
  const pieces: Buffer[] = [];
  let bytes = 0;
  for await (let chunk of response) {
    for (let end = chunk.indexOf(NEWLINE); end >= 0; end = chunk.indexOf(NEWLINE)) {
      yield Buffer.concat([...pieces.splice(0), chunk.subarray(0, end)]).toString();
      chunk = chunk.subarray(end + 1);
      bytes = 0;
    }
    bytes += chunk.length;
    if (bytes > MAX_ANSWER_BYTES) throw new Error(`its answer is over ${MAX_ANSWER_BYTES} bytes`);
    pieces.push(chunk);
  }
  if (bytes > 0 || pieces.length === 0) yield Buffer.concat(pieces).toString();
}
