import type { Cipher, Decipher } from "node:crypto";
import type { RpcError } from "../common/errors.js";
import type { StreamCipher } from "../transport/authenticator.js";
import { crypto } from "./crypto.js";
import type { SessionKeys } from "./key-exchange.js";
import { explainNoAnswer, undecryptable } from "./mismatch.js";

/** A stream starts with a frame's 64-bit length, whose high half is zero. Noise starts otherwise. */
const LEADING_ZEROS = 4;

/** One AES-CTR key stream for each direction. It hides the bytes, and does not protect them from change. */
export class CtrCipher implements StreamCipher {
  readonly #cipher: Cipher;
  readonly #decipher: Decipher;
  readonly #settings: string;
  #hasSent = false;
  #zerosSeen = 0;

  /** `settings` describes this side's mode and version, for errors. */
  constructor({ key, sendIv, receiveIv }: SessionKeys, settings: string) {
    const algorithm = `aes-${key.length * 8}-ctr`;
    this.#cipher = crypto().createCipheriv(algorithm, key, sendIv);
    this.#decipher = crypto().createDecipheriv(algorithm, key, receiveIv);
    this.#settings = settings;
  }

  encrypt(plain: Buffer): Buffer {
    this.#hasSent = true;
    return this.#cipher.update(plain);
  }

  decrypt(data: Buffer, emit: (plain: Buffer) => void): void {
    const plain = this.#decipher.update(data);
    if (this.#zerosSeen < LEADING_ZEROS) this.#checkOpening(plain);
    emit(plain);
  }

  explain(reason: RpcError): RpcError {
    return this.#hasSent && this.#zerosSeen === 0 ? explainNoAnswer(reason, this.#settings) : reason;
  }

  #checkOpening(plain: Buffer): void {
    const opening = plain.subarray(0, LEADING_ZEROS - this.#zerosSeen);
    if (opening.some((byte) => byte !== 0)) throw undecryptable(this.#settings);
    this.#zerosSeen += opening.length;
  }
}
