import type { Ask } from "../calls/ask.js";
import type { ByteReader } from "../common/bytes.js";
import { type Delivery, type RpcError, withDelivery } from "../common/errors.js";
import type { RpcResponseCallback } from "../transport/channel-listener.js";

/** The connection that an ask was written to. */
export interface ReplyReader {
  readReply(ask: Ask, body: ByteReader): void;
  readFailure(ask: Ask, text: string): void;
  /** Called when an ask leaves this connection, answered or not. */
  askEnded(): void;
  /** Says whether the peer may have handled an ask that is still unanswered when the connection closes. */
  deliveryOf(ask: Ask): Delivery;
}

/** An ask that awaits its answer on a connection. The transport calls this back, and the connection decodes. */
export class WrittenAsk implements RpcResponseCallback {
  readonly #connection: ReplyReader;
  readonly #ask: Ask;

  constructor(connection: ReplyReader, ask: Ask) {
    this.#connection = connection;
    this.#ask = ask;
  }

  onResponse(body: ByteReader): void {
    this.#connection.askEnded();
    this.#connection.readReply(this.#ask, body);
  }

  onFailure(text: string): void {
    this.#connection.askEnded();
    this.#connection.readFailure(this.#ask, text);
  }

  onClosed(reason: RpcError): void {
    const ask = this.#ask;
    this.#connection.askEnded();
    if (!ask.outlivesConnection) ask.reject(withDelivery(reason, this.#connection.deliveryOf(ask)));
  }
}
