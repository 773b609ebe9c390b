import { RpcError } from "../common/errors.js";
import type { AuthStep } from "../transport/authenticator.js";
import { crypto } from "./crypto.js";
import { aesRespond } from "./key-exchange.js";
import { AES_TAG, decodeAuthMessage, decodeSaslMessage, malformed, SASL_TAG } from "./messages.js";
import { type AuthSettings, MAX_APP_ID_BYTES } from "./options.js";
import { REFUSALS } from "./refusals.js";
import { aesResult, saslResult } from "./results.js";
import { type SaslChallenge, saslChallenge } from "./sasl.js";

type Answer = Awaited<ReturnType<AuthStep>>;

/** The listening side of one connection's handshake. The peer reads the message of whatever it throws. */
export class ServerHandshake {
  readonly #settings: AuthSettings;
  /** What takes the next message. Each step names its successor, so none can be tried twice. */
  #next: AuthStep | undefined = (request) => this.#open(request);

  constructor(settings: AuthSettings) {
    this.#settings = settings;
  }

  async step(request: Buffer): Promise<Answer> {
    const step = this.#next;
    this.#next = undefined;
    if (!step) throw malformed("it came out of turn");
    return step(request);
  }

  async #open(request: Buffer): Promise<Answer> {
    const { mode, allowsSasl } = this.#settings;
    if (request[0] === SASL_TAG && allowsSasl) return this.#challengeWithSasl(request);
    if (request[0] === AES_TAG && mode !== "sasl") return this.#answerAes(request);

    const phrase = mode === "sasl" ? REFUSALS.wantsSasl : REFUSALS.wantsAes;
    const refusal = new RpcError("AUTH_FAILED", `${phrase}: authentication is required, in mode "${mode}"`);
    if (request[0] !== AES_TAG) throw refusal;
    // A client that opened with AES may fall back to SASL on this connection.
    this.#next = async (second) => this.#challengeWithSasl(second);
    throw Object.assign(refusal, { retryable: true });
  }

  #challengeWithSasl(request: Buffer): Answer {
    const { appId } = decodeSaslMessage(request);
    const challenge = saslChallenge();
    this.#next = (response) => this.#verifySasl(appId, challenge, response);
    return { reply: challenge.token };
  }

  async #verifySasl(appId: string, challenge: SaslChallenge, request: Buffer): Promise<Answer> {
    const message = decodeSaslMessage(request);
    if (message.appId !== appId) throw malformed("its app id has changed");
    const proof = challenge.verify(message.token, await this.#secretFor(appId));
    if (!proof) throw wrongSecret(REFUSALS.wrongSaslSecret);
    return { reply: proof, result: saslResult(appId) };
  }

  async #answerAes(request: Buffer): Promise<Answer> {
    const message = decodeAuthMessage(request);
    const { appId } = message;
    const { engineVersion } = this.#settings;
    const answer = aesRespond(message, { appId, engineVersion, secret: await this.#secretFor(appId) });
    if (!answer) throw wrongSecret(REFUSALS.wrongAesSecret);
    return { reply: answer.response, result: aesResult(appId, answer.keys, this.#settings) };
  }

  /** An unknown app gets a secret that nobody has, so that a stranger cannot tell which apps exist. */
  async #secretFor(appId: string): Promise<string> {
    if (Buffer.byteLength(appId) > MAX_APP_ID_BYTES)
      throw malformed(`its app id is over ${MAX_APP_ID_BYTES} bytes`);
    const secret = await this.#settings.secretFor(appId).catch((cause: unknown) => {
      throw new RpcError("AUTH_FAILED", "The listener's auth.secret function threw", { cause });
    });
    return secret ?? crypto().randomBytes(32).toString("hex");
  }
}

function wrongSecret(phrase: string): RpcError {
  return new RpcError(
    "AUTH_FAILED",
    `${phrase}: the secret is wrong (auth.secret, spark.authenticate.secret)`,
  );
}
