import { RpcError } from "../common/errors.js";
import { crypto, sameText } from "./crypto.js";
import { malformed } from "./messages.js";

// SASL DIGEST-MD5 (RFC 2831), with the names that Spark gives it, for authentication only.

const USER = Buffer.from("sparkSaslUser").toString("base64");
const REALM = "default";
const DIGEST_URI = "null/default";
const NONCE_COUNT = "00000001";
const NONCE_BYTES = 30;
/** The RFC's limit on a response, which is the longest token. */
const MAX_TOKEN_BYTES = 4096;
const DIRECTIVE = /[\s,]*([\w-]+)\s*=\s*(?:"((?:[^"\\]|\\.)*)"\s*|([^\s,"]+)\s*)(?:,[\s,]*|$)/gy;

interface DigestInput {
  readonly secret: string;
  readonly user: string;
  readonly nonce: string;
  readonly cnonce: string;
}

export interface SaslChallenge {
  readonly token: Buffer;
  /** The server's own proof if `response` proves the secret, else undefined. */
  verify(response: Buffer, secret: string): Buffer | undefined;
}

export interface SaslResponse {
  readonly token: Buffer;
  /** Whether the server's last token proves that it has the secret too. */
  verify(proof: Buffer): boolean;
}

/** The listening side's first token. */
export function saslChallenge(): SaslChallenge {
  const nonce = newNonce();
  return {
    token: Buffer.from(`realm="${REALM}",nonce="${nonce}",qop="auth",charset=utf-8,algorithm=md5-sess`),
    verify(response: Buffer, secret: string): Buffer | undefined {
      const directives = parseDirectives(response);
      if ((directives.get("qop") ?? "auth") !== "auth") throw encryptionRefused();
      // Our own nonce goes into the digest, so a response to any other challenge cannot match.
      const user = required(directives, "username");
      const proofs = proofsOf({ secret, user, nonce, cnonce: required(directives, "cnonce") });
      if (!sameText(required(directives, "response"), proofs.client)) return undefined;
      return Buffer.from(`rspauth=${proofs.server}`);
    },
  };
}

/** The dialling side's answer to a challenge. */
export function saslRespond(challenge: Buffer, secret: string): SaslResponse {
  const directives = parseDirectives(challenge);
  const nonce = required(directives, "nonce");
  if (!(directives.get("qop") ?? "auth").split(",").some((qop) => qop.trim() === "auth")) {
    throw encryptionRefused();
  }
  const cnonce = newNonce();
  const proofs = proofsOf({ secret, user: USER, nonce, cnonce });
  const response = [
    "charset=utf-8",
    `username="${USER}"`,
    `realm="${REALM}"`,
    `nonce="${nonce.replace(/["\\]/g, "\\$&")}"`,
    `nc=${NONCE_COUNT}`,
    `cnonce="${cnonce}"`,
    `digest-uri="${DIGEST_URI}"`,
    "maxbuf=65536",
    `response=${proofs.client}`,
    "qop=auth",
  ];
  return {
    token: Buffer.from(response.join(",")),
    verify: (proof: Buffer): boolean => sameText(parseDirectives(proof).get("rspauth") ?? "", proofs.server),
  };
}

function proofsOf({ secret, user, nonce, cnonce }: DigestInput): { client: string; server: string } {
  const credentials = md5(`${user}:${REALM}:${passwordOf(secret)}`);
  const session = md5(Buffer.concat([credentials, Buffer.from(`:${nonce}:${cnonce}`)])).toString("hex");
  const proof = (method: string): string => {
    const target = md5(`${method}:${DIGEST_URI}`).toString("hex");
    return md5(`${session}:${nonce}:${NONCE_COUNT}:${cnonce}:auth:${target}`).toString("hex");
  };
  return { client: proof("AUTHENTICATE"), server: proof("") };
}

/** Spark's base64 breaks its lines, and the breaks are part of the password. */
function passwordOf(secret: string): string {
  const base64 = Buffer.from(secret).toString("base64");
  return base64.replace(/.{76}(?=.)/g, "$&\n");
}

function md5(data: string | Buffer): Buffer {
  return crypto().createHash("md5").update(data).digest();
}

function newNonce(): string {
  return crypto().randomBytes(NONCE_BYTES).toString("base64");
}

/** Reads `name=value,name="quoted, value"`. */
function parseDirectives(token: Buffer): Map<string, string> {
  if (token.length > MAX_TOKEN_BYTES) throw malformed(`its SASL token is over ${MAX_TOKEN_BYTES} bytes`);
  const text = token.toString();
  const directives = new Map<string, string>();
  let parsed = 0;
  for (const [whole, name = "", quoted, bare = ""] of text.matchAll(DIRECTIVE)) {
    if (directives.has(name.toLowerCase())) throw malformed("its SASL token repeats a directive");
    directives.set(name.toLowerCase(), quoted?.replace(/\\(.)/g, "$1") ?? bare);
    parsed += whole.length;
  }
  if (parsed < text.length) throw malformed("its SASL token is not a list of directives");
  return directives;
}

function required(directives: ReadonlyMap<string, string>, name: string): string {
  const value = directives.get(name);
  if (!value) throw malformed(`its SASL token has no ${name}`);
  return value;
}

function encryptionRefused(): RpcError {
  return new RpcError(
    "AUTH_FAILED",
    "SASL encryption is demanded (spark.network.sasl.serverAlwaysEncrypt or " +
      "spark.authenticate.enableSaslEncryption), but flintwire does not offer it. Use TLS or an AES mode",
  );
}
