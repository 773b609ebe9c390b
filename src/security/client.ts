import { messageOf, RpcError } from "../common/errors.js";
import { printable, quote } from "../common/text.js";
import type { AuthResult } from "../transport/authenticator.js";
import { aesChallenge } from "./key-exchange.js";
import { encodeSaslMessage } from "./messages.js";
import type { AuthSettings } from "./options.js";
import { REFUSALS } from "./refusals.js";
import { aesResult, saslResult } from "./results.js";
import { saslRespond } from "./sasl.js";

type Exchange = (request: Buffer) => Promise<Buffer>;

const CHECK_SECRET = "Check auth.secret (spark.authenticate.secret)";

/** The dialling side of a handshake. */
export async function authenticate(settings: AuthSettings, exchange: Exchange): Promise<AuthResult> {
  const secret = await ownSecret(settings);
  try {
    if (settings.mode === "sasl") return await withSasl(settings, secret, exchange);
    return await withAes(settings, secret, exchange).catch((error: unknown) => {
      // Only a peer that asks for SASL gets it: not one that is silent, or has another secret.
      if (!settings.allowsSasl || !refusalIn(error)?.includes(REFUSALS.wantsSasl)) throw error;
      return withSasl(settings, secret, exchange);
    });
  } catch (error) {
    const refusal = refusalIn(error);
    throw refusal === undefined ? error : new RpcError("AUTH_FAILED", explainRefusal(refusal, settings));
  }
}

async function ownSecret({ appId, secretFor }: AuthSettings): Promise<string> {
  const secret = await secretFor(appId).catch((cause: unknown) => {
    throw new RpcError("AUTH_FAILED", `The auth.secret function threw for app ${quote(appId)}`, { cause });
  });
  if (secret !== undefined) return secret;
  throw new RpcError("AUTH_FAILED", `The auth.secret function has no secret for app ${quote(appId)}`);
}

async function withSasl({ appId }: AuthSettings, secret: string, exchange: Exchange): Promise<AuthResult> {
  const challenge = await exchange(encodeSaslMessage({ appId, token: Buffer.alloc(0) }));
  const { token, verify } = saslRespond(challenge, secret);
  if (!verify(await exchange(encodeSaslMessage({ appId, token })))) throw unproven();
  return saslResult(appId);
}

async function withAes(settings: AuthSettings, secret: string, exchange: Exchange): Promise<AuthResult> {
  const { appId, engineVersion } = settings;
  const { challenge, finish } = aesChallenge({ appId, secret, engineVersion });
  const keys = finish(await exchange(challenge));
  if (!keys) throw unproven();
  return aesResult(appId, keys, settings);
}

function unproven(): RpcError {
  return new RpcError("AUTH_FAILED", `The peer could not prove that it has the same secret. ${CHECK_SECRET}`);
}

function refusalIn(error: unknown): string | undefined {
  return error instanceof RpcError && error.code === "REQUEST_FAILED" ? messageOf(error) : undefined;
}

function explainRefusal(refusal: string, { appId, mode }: AuthSettings): string {
  if (refusal.includes(REFUSALS.wrongSaslSecret) || refusal.includes(REFUSALS.wrongAesSecret)) {
    return `The peer refused our secret for app ${quote(appId)}. ${CHECK_SECRET}`;
  }
  if (refusal.includes(REFUSALS.wantsSasl)) {
    return (
      `The peer takes only SASL, which does not encrypt, and auth.mode is "${mode}". Turn on AES there ` +
      '(spark.network.crypto.enabled), or use auth.mode "sasl" or auth.saslFallback here'
    );
  }
  if (refusal.includes(REFUSALS.wantsAes)) {
    return (
      "The peer takes only the AES handshake, not SASL. " +
      'Set auth.mode to "aes-ctr" or "aes-gcm" (spark.network.crypto.enabled)'
    );
  }
  return (
    "The peer refused the handshake. It probably has no secret set (auth, or spark.authenticate), " +
    `or none for app ${quote(appId)}. It said: ${printable(refusal.split("\n", 1).join(), 300)}`
  );
}
