import { type ByteReader, ByteWriter } from "../../common/bytes.js";
import { RpcError } from "../../common/errors.js";
import type { Connection } from "../connection.js";
import type { NativeCredit } from "./credit.js";
import { Closing, protocolError, RecordKind } from "./protocol.js";

/** The records by which a native connection ends in good order. */
export class NativeClosing {
  readonly #connection: Connection;
  readonly #credit: NativeCredit;
  /** Why we have offered to close. */
  #unusedReason: RpcError | undefined;

  constructor(connection: Connection, credit: NativeCredit) {
    this.#connection = connection;
    this.#credit = credit;
  }

  announceDrain(): void {
    this.#notify(Closing.draining);
  }

  /** Offers to close an unused connection. The peer decides, since only it knows if a message is on its way. */
  closeUnused(reason: RpcError): void {
    if (!this.#connection.goodbye.offer()) return;
    this.#unusedReason = reason;
    this.#notify(Closing.offer);
  }

  end(reason: RpcError): Promise<void> {
    const { client, goodbye } = this.#connection;
    if (goodbye.say()) {
      this.#credit.incoming.payAll();
      const record = startRecord(RecordKind.goodbye, reason.code === "CONNECTION_IDLE" ? 1 : 0);
      record.i64(BigInt(goodbye.accepted));
      client.writeOneWay(record);
    }
    // The peer closes first, once it has read all. Until then its late messages are refused.
    return this.#connection.ending(reason, client.endAfterPeer(reason));
  }

  receiveNotice(notice: number): void {
    const connection = this.#connection;
    if (notice === Closing.draining) connection.isPeerDraining = true;
    else if (notice === Closing.decline) {
      if (connection.goodbye.declined()) connection.outbox?.flush();
      connection.activity++;
    } else if (notice === Closing.offer) {
      if (connection.isInUse) this.#notify(Closing.decline);
      else void this.end(this.#idleReason());
    }
  }

  receiveGoodbye(record: ByteReader): void {
    const { client, goodbye, peer } = this.#connection;
    const wasUnused = record.u8() === 1;
    if (!goodbye.heard(Number(record.i64()), this.#credit.outgoing.confirmed)) {
      throw protocolError("a goodbye that miscounts our messages");
    }
    this.#credit.incoming.payAll();
    const reason = wasUnused
      ? this.#idleReason()
      : new RpcError("CONNECTION_CLOSED", `Peer ${peer.id} shut down`);
    void this.#connection.ending(reason, client.end(reason));
  }

  #idleReason(): RpcError {
    const { goodbye, peer } = this.#connection;
    if (goodbye.state === "offered" && this.#unusedReason) return this.#unusedReason;
    return new RpcError("CONNECTION_IDLE", `Peer ${peer.id} closed the connection because it was idle`);
  }

  #notify(notice: number): void {
    this.#connection.client.writeOneWay(startRecord(RecordKind.closing, notice));
  }
}

function startRecord(kind: number, detail: number): ByteWriter {
  const record = new ByteWriter(16);
  record.u8(kind);
  record.u8(detail);
  return record;
}
