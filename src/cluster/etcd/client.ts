import { onAbort } from "../../common/abort-watch.js";
import { RpcError } from "../../common/errors.js";
import { type Answer, EtcdEndpoint } from "./endpoint.js";
import type { EtcdOptions } from "./options.js";

/** The errors that every etcd endpoint would give alike, so that trying another is no use. */
const SAME_EVERYWHERE: ReadonlySet<string> = new Set(["AUTH_FAILED", "REQUEST_FAILED", "INVALID_OPTION"]);

/** Signs in to etcd, and keeps to one of its endpoints until that fails. */
export class EtcdClient {
  readonly #endpoints: EtcdEndpoint[];
  readonly #user: { readonly name: string; readonly password: string | undefined } | undefined;
  #current: number;
  /** Fires when we stop using the current etcd server. A watch cannot tell by itself that its server has frozen. */
  #givenUp = new AbortController();
  #token: Promise<string | undefined> | undefined;

  constructor(options: EtcdOptions) {
    const { endpoints, username, password } = options;
    this.#endpoints = endpoints.map((url) => new EtcdEndpoint(url, options));
    this.#user = username === undefined ? undefined : { name: username, password };
    // The first endpoint is picked at random, so that a fleet spreads its watches over etcd's members.
    this.#current = Math.floor(Math.random() * endpoints.length);
  }

  /** Tries each endpoint once, until one answers or gives etcd's own refusal. */
  async call<A extends Answer>(path: string, body: object): Promise<A> {
    const failures: RpcError[] = [];
    const first = this.#current;
    for (let tried = 0; tried < this.#endpoints.length; tried++) {
      const index = (first + tried) % this.#endpoints.length;
      const givenUp = this.#givenUp;
      try {
        return await this.#signedCall<A>(this.#endpoints[index] as EtcdEndpoint, path, body);
      } catch (error) {
        if (!(error instanceof RpcError) || SAME_EVERYWHERE.has(error.code)) throw error;
        failures.push(error);
        if (index === this.#current && givenUp === this.#givenUp) this.#moveOn(error);
      }
    }
    const { code } =
      failures.find((failure) => failure.code !== "CONNECT_FAILED") ?? (failures[0] as RpcError);
    throw new RpcError(code, failures.map(({ message }) => message).join("; "), { delivery: "unknown" });
  }

  /** Yields answers until `signal` fires, and throws at any other end. Make a `call` first, which signs in. */
  async *stream<A extends Answer>(path: string, body: object, signal: AbortSignal): AsyncGenerator<A> {
    const endpoint = this.#endpoints[this.#current] as EtcdEndpoint;
    const givenUp = this.#givenUp.signal;
    const stop = new AbortController();
    const listeners = [signal, givenUp].map((each) => onAbort(each, () => stop.abort()));
    try {
      if (!signal.aborted)
        yield* endpoint.stream<A>({ path, body, token: await this.#token, signal: stop.signal });
      if (!signal.aborted) throw givenUp.reason ?? new RpcError("CONNECTION_CLOSED", "etcd ended the watch");
    } finally {
      for (const stopListening of listeners) stopListening();
    }
  }

  #moveOn(reason: RpcError): void {
    this.#current = (this.#current + 1) % this.#endpoints.length;
    this.#givenUp.abort(reason);
    this.#givenUp = new AbortController();
  }

  async #signedCall<A extends Answer>(endpoint: EtcdEndpoint, path: string, body: object): Promise<A> {
    if (!this.#user) return endpoint.call({ path, body });
    const signIn = this.#signIn(endpoint);
    const token = await signIn;
    try {
      return await endpoint.call({ path, body, token });
    } catch (error) {
      if (!(error instanceof RpcError && error.code === "AUTH_FAILED")) throw error;
      // Sign in again: a token expires, is lost when etcd restarts, and is needed once authentication is turned on.
      if (this.#token === signIn) this.#token = undefined;
      return endpoint.call({ path, body, token: await this.#signIn(endpoint) });
    }
  }

  /** Signs in if need be, and returns the token. There is no token while etcd's authentication is off. */
  #signIn(endpoint: EtcdEndpoint): Promise<string | undefined> {
    this.#token ??= endpoint
      .call<Answer & { token: string }>({ path: "auth/authenticate", body: { ...this.#user } })
      .then(
        ({ token }) => token,
        (error: Error) => {
          if (error.message.endsWith("authentication is not enabled")) return undefined;
          this.#token = undefined;
          throw error;
        },
      );
    return this.#token;
  }
}
