import { RpcError } from "../common/errors.js";

// The AES handshake settles neither the cipher nor the engine version. If the two sides differ it
// still succeeds, and whoever reads the first encrypted bytes finds noise and hangs up.

function mismatchAdvice(settings: string): string {
  return (
    `This side uses ${settings}: check that the peer has the same auth.mode (spark.network.crypto.cipher) ` +
    "and auth.engineVersion (spark.network.crypto.authEngineVersion)"
  );
}

/** For the side that read noise. */
export function undecryptable(settings: string): RpcError {
  return new RpcError(
    "AUTH_FAILED",
    `The peer's first bytes after the handshake do not decrypt. ${mismatchAdvice(settings)}`,
  );
}

/** For the side that found damage in the very first bytes, where noise looks the same. */
export function explainNoise(reason: RpcError, settings: string): RpcError {
  const hint = `It was the first, so the ciphers may differ instead. ${mismatchAdvice(settings)}`;
  return new RpcError("AUTH_FAILED", `${reason.message}. ${hint}`);
}

/** For the side that wrote, and read nothing: the peer hung up, or awaits the length that noise gave it. */
export function explainNoAnswer(reason: RpcError, settings: string): RpcError {
  if (reason.code !== "CONNECTION_CLOSED" && reason.code !== "CONNECT_FAILED") return reason;
  return withHint(reason, `Nothing came after the handshake. ${mismatchAdvice(settings)}`);
}

export function withHint(reason: RpcError, hint: string): RpcError {
  return new RpcError(reason.code, `${reason.message}. ${hint}`, reason);
}
