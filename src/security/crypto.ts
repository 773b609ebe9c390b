let loaded: typeof import("node:crypto") | undefined;

/** node:crypto is slow to load, and a program without a secret never needs it. */
export function crypto(): typeof import("node:crypto") {
  loaded ??= process.getBuiltinModule("node:crypto");
  return loaded;
}

export const GCM_TAG_BYTES = 16;

/** AES-GCM, with the key's length choosing between AES-128 and AES-256. Returns the ciphertext and its tag. */
export function gcmSeal(key: Buffer, nonce: Buffer, plain: Buffer, associated?: Buffer): [Buffer, Buffer] {
  const cipher = crypto().createCipheriv(gcmAlgorithm(key), key, nonce);
  if (associated) cipher.setAAD(associated);
  const ciphertext = cipher.update(plain);
  cipher.final();
  return [ciphertext, cipher.getAuthTag()];
}

/** The plaintext of a ciphertext that ends with its tag, or undefined if the tag is wrong. */
export function gcmOpen(key: Buffer, nonce: Buffer, sealed: Buffer, associated?: Buffer): Buffer | undefined {
  const decipher = crypto().createDecipheriv(gcmAlgorithm(key), key, nonce, { authTagLength: GCM_TAG_BYTES });
  if (associated) decipher.setAAD(associated);
  decipher.setAuthTag(sealed.subarray(-GCM_TAG_BYTES));
  const plain = decipher.update(sealed.subarray(0, -GCM_TAG_BYTES));
  try {
    decipher.final();
    return plain;
  } catch {
    return undefined;
  }
}

function gcmAlgorithm(key: Buffer): "aes-128-gcm" | "aes-256-gcm" {
  return key.length === 16 ? "aes-128-gcm" : "aes-256-gcm";
}

/** Takes the same time wherever the two differ. */
export function sameText(a: string, b: string): boolean {
  const [left, right] = [Buffer.from(a), Buffer.from(b)];
  return left.length === right.length && crypto().timingSafeEqual(left, right);
}
