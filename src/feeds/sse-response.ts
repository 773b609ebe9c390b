import { SEND_OPTIONS } from "../calls/call-options.js";
import { RpcError } from "../common/errors.js";
import type { LogEntry } from "../common/log-entry.js";
import { checkOption, checkOptions, hasMethod, rules } from "../common/options.js";
import { finishesWithin } from "../common/waiting.js";
import { codeOf, mayPass } from "./failures.js";
import type { FeedMessage, Followable } from "./follow.js";
import { type Feed, Follower, type FollowOptions } from "./follower.js";

/** How often a quiet response gets a comment line. Proxies cut a response that is silent for 30 or 60 s. */
const HEARTBEAT_MS = 15_000;
/** How long the headers may wait for the feed. A proxy that waits too long answers 504, and the browser gives up. */
const OPEN_TIMEOUT_MS = 10_000;
/** How long the headers wait for the feed's first entry, since a handler that is a generator refuses only then. */
const REFUSAL_WAIT_MS = 250;
const RECONNECT_MS = 500;
/**
 * The suffix of the event id that we send if a feed was refused or ended after the 200 had gone out. The browser sends
 * it back, and that request waits for the feed's first read, so that the browser does not retry for ever.
 */
const UNSETTLED = "?";

const HEADERS = {
  "content-type": "text/event-stream",
  // Compression would hold events back, and "no-transform" turns it off.
  "cache-control": "no-store, no-transform",
  "x-accel-buffering": "no",
};

const encoder = new TextEncoder();
const requestRule = rules.rule("a web Request", (value) => hasMethod((value as Request)?.headers, "get"));

type Read = Promise<IteratorResult<LogEntry>>;

interface LastEventId {
  readonly after: number | undefined;
  readonly isUnsettled: boolean;
}

/**
 * Answers a browser's `EventSource` with a feed. An event's id is its entry's position, and its data is the
 * value as JSON. A browser that reconnects, to any process, goes on from its `Last-Event-ID`.
 * `signal` ends the response as a shutdown does, so that the browser reconnects.
 *
 * @throws Before any event: what the handler threw, POSITION_UNAVAILABLE, or INVALID_OPTION for a
 * `Last-Event-ID` that is no position. A failure that may pass gives an empty 200, so that the browser tries again.
 * @example
 * app.get("/rooms/:id/events", (c) => sseResponse(c.req.raw, rooms.forKey(c.req.param("id")), { type: "watch" }));
 */
export function sseResponse<R extends Followable>(
  request: Request,
  ref: R,
  message: FeedMessage<R>,
  options?: Omit<FollowOptions, "after">,
): Promise<Response>;
export async function sseResponse(
  request: Request,
  ref: Followable,
  message: object,
  options: Omit<FollowOptions, "after"> = {},
): Promise<Response> {
  checkOption("request of sseResponse()", request, requestRule);
  checkOptions("sseResponse", options, { signal: rules.signal, ...SEND_OPTIONS });
  const lastId = lastEventIdOf(request);
  const { after, isUnsettled } = lastId;
  const follower = new Follower(ref as Feed, message, { ...options, after }, request.signal);
  try {
    await follower.open(OPEN_TIMEOUT_MS);
    const first = follower.next();
    const hasRead = await finishesWithin(isUnsettled ? OPEN_TIMEOUT_MS : REFUSAL_WAIT_MS, first);
    // A 204 tells a browser to stop. One empty stream is not enough, since its endpoint may have been stopping.
    if (isUnsettled && hasRead && (await first).done) return new Response(null, { status: 204 });
    const body = new ReadableStream(new EventStream(request, follower, first, lastId), { highWaterMark: 0 });
    return new Response(body, { headers: HEADERS });
  } catch (thrown) {
    void follower.return();
    if (!mayPass(thrown) && !follower.isAborted) throw thrown;
    return new Response(greeting() + farewell(thrown), { headers: HEADERS });
  }
}

function lastEventIdOf({ headers }: Request): LastEventId {
  const given = headers.get("last-event-id") ?? "";
  const isUnsettled = given.endsWith(UNSETTLED);
  const id = isUnsettled ? given.slice(0, -1) : given;
  if (!id) return { after: undefined, isUnsettled };
  if (/^\d{1,16}$/.test(id) && Number.isSafeInteger(Number(id))) return { after: Number(id), isUnsettled };
  throw new RpcError("INVALID_OPTION", "Invalid Last-Event-ID: expected the position of an entry");
}

/** The first text of a response: the browser's retry delay, partly random so that not all come back at once. */
function greeting(): string {
  return `retry: ${Math.round(RECONNECT_MS * (1 + Math.random()))}\n\n`;
}

/** The last text of a failed response: a comment with the error's code. Its message is not for visitors to see. */
function farewell(thrown: unknown): string {
  return `: ${/^\w+$/.exec(codeOf(thrown))?.[0] ?? "failed"}\n\n`;
}

/** Formats an entry as an event. JSON has no raw line break, so no value can end its event or start another field. */
function eventOf({ position, value }: LogEntry): string {
  return `id: ${position}\ndata: ${JSON.stringify(value, inJson) ?? "null"}\n\n`;
}

/** The replacer for JSON.stringify, which would throw at a bigint, and write a Map or a Set as if it were empty. */
function inJson(_key: string, value: unknown): unknown {
  if (typeof value === "bigint") return String(value);
  return value instanceof Map || value instanceof Set ? [...value] : value;
}

/** The source of a response's body. It takes an entry only when the client has room for one. */
class EventStream {
  /** The request, kept only so that it is not garbage collected, which would stop its signal from firing. */
  readonly request: Request;
  readonly #follower: Follower;
  readonly #lastId: LastEventId;
  #first: Read | undefined;
  #state: "unread" | "waiting" | "sent" | "closed" = "unread";

  constructor(request: Request, follower: Follower, first: Read, lastId: LastEventId) {
    this.request = request;
    this.#follower = follower;
    this.#first = first;
    this.#lastId = lastId;
  }

  start(body: ReadableStreamDefaultController<Uint8Array>): void {
    const timer = setInterval(() => this.#beat(body), HEARTBEAT_MS).unref();
    this.#follower.whenOver(() => clearInterval(timer));
  }

  async pull(body: ReadableStreamDefaultController<Uint8Array>): Promise<void> {
    if (this.#state === "unread")
      return this.#send(body, greeting() + (this.#lastId.isUnsettled ? this.#idBlock("") : ""));
    const read = this.#first ?? this.#follower.next();
    const unsettled = this.#first ? this.#idBlock(UNSETTLED) : "";
    this.#first = undefined;
    this.#state = "waiting";
    try {
      const { done, value } = await read;
      if (!done) return this.#send(body, eventOf(value));
      if (unsettled) this.#send(body, unsettled);
    } catch (thrown) {
      // End normally: a failed body would crash a server that pipes it. A lasting refusal throws on reconnection.
      this.#send(body, farewell(thrown) + (mayPass(thrown) || this.#follower.isAborted ? "" : unsettled));
    }
    if (!this.#isClosed) body.close();
    this.cancel();
  }

  cancel(): void {
    this.#state = "closed";
    void this.#follower.return();
  }

  /** Formats an id with no data. That is no event, but the browser sends the id back when it reconnects. */
  #idBlock(suffix: string): string {
    return `id: ${this.#lastId.after ?? ""}${suffix}\n\n`;
  }

  get #isClosed(): boolean {
    return this.#state === "closed";
  }

  #send(body: ReadableStreamDefaultController<Uint8Array>, text: string): void {
    if (this.#isClosed) return;
    this.#state = "sent";
    body.enqueue(encoder.encode(text));
  }

  #beat(body: ReadableStreamDefaultController<Uint8Array>): void {
    // Stop if the body was never read: a framework may drop it without cancelling it, as for a HEAD request.
    if (this.#state === "unread") void this.#follower.return();
    else if (this.#state === "waiting" && body.desiredSize === 0) body.enqueue(encoder.encode(":\n\n"));
  }
}
