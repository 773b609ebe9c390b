import type { AuthResult } from "../transport/authenticator.js";
import { CtrCipher } from "./ctr-cipher.js";
import { GcmCipher } from "./gcm-cipher.js";
import type { SessionKeys } from "./key-exchange.js";
import type { AuthSettings } from "./options.js";

export function saslResult(appId: string): AuthResult {
  return { identity: { appId, mode: "sasl" } };
}

export function aesResult(
  appId: string,
  keys: SessionKeys,
  { mode, engineVersion }: AuthSettings,
): AuthResult {
  const Cipher = mode === "aes-gcm" ? GcmCipher : CtrCipher;
  return {
    identity: { appId, mode },
    cipher: new Cipher(keys, `"${mode}" with engine version ${engineVersion}`),
  };
}
