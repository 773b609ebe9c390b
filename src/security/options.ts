import { RpcError } from "../common/errors.js";
import { checkOption, checkOptions, rules } from "../common/options.js";
import type { EngineVersion } from "./key-exchange.js";

/** The app id that every Spark RpcEnv dials under. */
const RPC_APP_ID = "sparkSaslUser";
/** Keeps a handshake's transcript within the 1024 bytes that Node's HKDF takes as its info. */
export const MAX_APP_ID_BYTES = 256;

export interface AuthOptions {
  /**
   * The shared secret (`spark.authenticate.secret`), or a function that finds it by app id and
   * returns undefined for an app that it does not know.
   */
  readonly secret: string | ((appId: string) => string | undefined | Promise<string | undefined>);
  /**
   * "sasl" only authenticates; the AES modes also encrypt (`spark.network.crypto.enabled` and
   * `spark.network.crypto.cipher`). Both sides must use the same. There is no default.
   */
  readonly mode: "sasl" | "aes-ctr" | "aes-gcm";
  /** How the AES modes derive their key (`spark.network.crypto.authEngineVersion`). Default: 1. */
  readonly engineVersion?: 1 | 2 | undefined;
  /** The app id to dial under. A shuffle service wants the application's. Default: "sparkSaslUser". */
  readonly appId?: string | undefined;
  /**
   * Lets an AES mode use SASL, and so no encryption, with a peer that has only that
   * (`spark.network.crypto.saslFallback`). Default: false.
   */
  readonly saslFallback?: boolean | undefined;
}

/** Checked options, with the secret out of sight of anything that prints them. */
export interface AuthSettings {
  readonly mode: AuthOptions["mode"];
  readonly engineVersion: EngineVersion;
  readonly appId: string;
  readonly allowsSasl: boolean;
  secretFor(appId: string): Promise<string | undefined>;
}

const RULES = {
  secret: rules.rule(
    "a string that is not empty, or a function",
    (value) => typeof value === "function" || (typeof value === "string" && value !== ""),
  ),
  mode: rules.oneOf("sasl", "aes-ctr", "aes-gcm"),
  engineVersion: rules.oneOf(1, 2),
  appId: rules.rule(
    `a string of 1 to ${MAX_APP_ID_BYTES} bytes`,
    (value) => typeof value === "string" && value !== "" && Buffer.byteLength(value) <= MAX_APP_ID_BYTES,
  ),
  saslFallback: rules.boolean,
};

export function resolveAuthOptions(options: AuthOptions): AuthSettings {
  checkOption("option auth", options, rules.object);
  // Not through checkOption, which would show a number that was given as the secret.
  const expected = RULES.secret(options.secret);
  if (expected) throw new RpcError("INVALID_OPTION", `Invalid option auth.secret: expected ${expected}`);
  checkOption("option auth.mode", options.mode, RULES.mode);
  checkOptions("auth", options, RULES);
  const { secret, mode, engineVersion = 1, appId = RPC_APP_ID, saslFallback = false } = options;
  return {
    mode,
    engineVersion,
    appId,
    allowsSasl: mode === "sasl" || saslFallback,
    async secretFor(id: string): Promise<string | undefined> {
      const found = typeof secret === "string" ? secret : await secret(id);
      return typeof found === "string" && found !== "" ? found : undefined;
    },
  };
}
