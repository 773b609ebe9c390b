import type { IncomingMessage } from "node:http";
import type { RequestOptions as HttpsOptions } from "node:https";
import { ifPossible, messageOf, RpcError } from "../common/errors.js";
import { printable, quote } from "../common/text.js";

export interface WorkerWebOptions {
  readonly tls: HttpsOptions;
  /** For each request. */
  readonly timeoutMs: number;
  readonly signal: AbortSignal;
}

export type LogName = "stdout" | "stderr";

/** A part of a log. The offsets count bytes. */
export interface LogPage {
  readonly text: string;
  readonly start: number;
  readonly end: number;
  /** The whole log's, so far. */
  readonly length: number;
}

const PAGE_BYTES = 1024 * 1024;
const LARGEST_ANSWER = 16 * 1024 * 1024;
const PAGE_HEADER = /^==== Bytes (\d{1,15})-(\d{1,15}) of (\d{1,15}) of [^\n]* ====\n/;
const LONGEST_CHARACTER = 4;

/** What a Worker tells only at its web port. */
export class WorkerWeb {
  readonly #url: URL;
  readonly #options: WorkerWebOptions;

  constructor(webUiUrl: string, options: WorkerWebOptions) {
    const url = ifPossible(() => new URL(webUiUrl));
    if (url?.protocol !== "http:" && url?.protocol !== "https:") {
      throw new RpcError("PROTOCOL_ERROR", `The Worker's web address ${quote(webUiUrl)} is not HTTP`);
    }
    this.#url = url;
    this.#options = options;
  }

  /** The next part of a driver's log. It ends between two characters. */
  async page(driverId: string, name: LogName, offset: number): Promise<LogPage> {
    const whole = await this.#log({ driverId, logType: name, offset, byteLength: PAGE_BYTES });
    const bytes = whole.end - whole.start;
    // The Worker decodes each page by itself, and makes U+FFFD of a character that the page cuts.
    let page = whole;
    for (let less = 1; page.text.endsWith("\ufffd"); less++) {
      if (less === Math.min(bytes, LONGEST_CHARACTER)) return whole;
      page = await this.#log({ driverId, logType: name, offset, byteLength: bytes - less });
    }
    return page;
  }

  /** The last `byteLength` bytes of a driver's log. */
  tail(driverId: string, name: LogName, byteLength: number): Promise<LogPage> {
    return this.#log({ driverId, logType: name, byteLength });
  }

  /** The executors that the Worker runs, each as its application's id and its own. */
  async executors(): Promise<string[]> {
    const text = await this.#get("/json/");
    const executors: unknown = ifPossible(() => JSON.parse(text).executors);
    if (Array.isArray(executors)) return executors.map((each) => `${each?.appid}/${each?.id}`);
    throw new RpcError("PROTOCOL_ERROR", `${this.#url.origin} does not answer as a Worker does`);
  }

  async #log(query: Readonly<Record<string, string | number>>): Promise<LogPage> {
    const pairs = Object.entries(query).map(([name, value]) => `${name}=${encodeURIComponent(value)}`);
    return parseLogPage(await this.#get(`/log/?${pairs.join("&")}`));
  }

  async #get(path: string): Promise<string> {
    const { tls, timeoutMs, signal } = this.#options;
    const { origin, protocol } = this.#url;
    const { get } = process.getBuiltinModule(protocol === "https:" ? "node:https" : "node:http");
    const timeUp = AbortSignal.timeout(Math.min(timeoutMs, 2 ** 31 - 1));
    const options = { ...tls, agent: false, signal: AbortSignal.any([signal, timeUp]) };
    try {
      const response = await new Promise<IncomingMessage>((resolve, reject) => {
        get(origin + path, options, resolve).on("error", reject);
      });
      return await bodyOf(response, origin);
    } catch (error) {
      if (error instanceof RpcError || signal.aborted) throw error;
      if (timeUp.aborted)
        throw new RpcError("TIMEOUT", `The Worker's web port ${origin} did not answer in time`);
      const isTls = /CERT|_SSL_|_TLS_|UNABLE_TO|EPROTO/.test(String((error as NodeJS.ErrnoException).code));
      throw new RpcError(
        isTls ? "TLS_FAILED" : "CONNECT_FAILED",
        `Cannot reach the Worker's web port ${origin}: ${printable(messageOf(error))}`,
      );
    }
  }
}

async function bodyOf(response: IncomingMessage, origin: string): Promise<string> {
  const { statusCode } = response;
  if (statusCode !== 200) {
    response.destroy();
    throw new RpcError(
      "REQUEST_FAILED",
      `The Worker's web port ${origin} answered with the status ${statusCode}`,
    );
  }
  const chunks: Buffer[] = [];
  let size = 0;
  for await (const chunk of response as AsyncIterable<Buffer>) {
    size += chunk.length;
    if (size > LARGEST_ANSWER)
      throw new RpcError("LIMIT_EXCEEDED", `${origin} answered with more than 16 MiB`);
    chunks.push(chunk);
  }
  return Buffer.concat(chunks).toString();
}

export function parseLogPage(answer: string): LogPage {
  const [header, ...offsets] = PAGE_HEADER.exec(answer) ?? [];
  const [start = 0, end = 0, length = 0] = offsets.map(Number);
  if (header === undefined || start > end || end > length) {
    throw new RpcError("PROTOCOL_ERROR", "The Worker's web port did not answer with a log");
  }
  const text = answer.slice(header.length);
  // The Worker reports a failure in place of the text.
  if (length === 0 && text.startsWith("Error")) {
    throw new RpcError("STREAM_NOT_FOUND", `The Worker cannot read the log: ${printable(text.trim())}`);
  }
  return { text, start, end, length };
}
