import type { RpcError, RpcErrorCode } from "../common/errors.js";
import type { StreamCipher } from "../transport/authenticator.js";
import { RecordReader, RecordWriter } from "./gcm-records.js";
import type { SessionKeys } from "./key-exchange.js";
import { explainNoAnswer, explainNoise, withHint } from "./mismatch.js";

const SILENCE: readonly RpcErrorCode[] = [
  "TIMEOUT",
  "CONNECT_FAILED",
  "CONNECTION_IDLE",
  "PEER_UNRESPONSIVE",
];
/** A peer that has sent more than this has surely read more than our first record. */
const SEGMENTS_OF_A_STUCK_PEER = 8;
const ONE_RECORD_FAULT =
  "The likely cause is that Spark 3.5.5 and 4.1.2 read only the first AES-GCM record of a connection " +
  '(SPARK-56227). Use TLS, or auth.mode "aes-ctr" with spark.network.crypto.cipher=AES/CTR/NoPadding';

/** AES-GCM in Spark's records, one to a socket write. */
export class GcmCipher implements StreamCipher {
  readonly #writer: RecordWriter;
  readonly #reader: RecordReader;
  readonly #settings: string;

  /** `settings` describes this side's mode and version, for errors. */
  constructor({ key }: SessionKeys, settings: string) {
    this.#writer = new RecordWriter(key);
    this.#reader = new RecordReader(key);
    this.#settings = settings;
  }

  encrypt(plain: Buffer): Buffer {
    return this.#writer.write(plain);
  }

  decrypt(data: Buffer, emit: (plain: Buffer) => void): void {
    this.#reader.read(data, emit);
  }

  explain(reason: RpcError): RpcError {
    const sent = this.#writer.records;
    const received = this.#reader.segments;
    if (received > 0) {
      const looksStuck = SILENCE.includes(reason.code) && sent > 1 && received <= SEGMENTS_OF_A_STUCK_PEER;
      return looksStuck ? withHint(reason, ONE_RECORD_FAULT) : reason;
    }
    if (reason.code === "PROTOCOL_ERROR") return explainNoise(reason, this.#settings);
    return sent > 0 ? explainNoAnswer(reason, this.#settings) : reason;
  }
}
