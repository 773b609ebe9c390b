import type { Delivery } from "../common/errors.js";

/** An ask or a send. Its serial is 0 until the whole of it has been written. */
export interface Numbered {
  serial: number;
}

/**
 * One end's state in an orderly close, after which each side knows which of its messages were not handled.
 *
 * Both ends count the messages in the order that they cross the wire. An end's last record, its "goodbye", names the
 * last message that it accepted, so each later message is known not to have been handled.
 */
export class Goodbye {
  /** How many of the peer's messages we have accepted. */
  accepted = 0;
  /**
   * How far the close has got. "offered": we have offered to close an unused connection, and write no message until the
   * peer answers. "said": we have sent our last record, and accept no more messages.
   */
  state: "open" | "offered" | "said" = "open";
  #written = 0;
  #lastAccepted = Infinity;

  /** Numbers one of our messages. Call this as its last byte is written. */
  number(message: Numbered): void {
    message.serial = ++this.#written;
  }

  /** Counts one of the peer's messages as it arrives. Returns false if it must be refused. */
  accept(): boolean {
    if (this.state === "said") return false;
    this.accepted++;
    return true;
  }

  /** `offer` and the two methods after it return whether the state has changed. */
  offer(): boolean {
    return this.#move("open", "offered");
  }

  declined(): boolean {
    return this.#move("offered", "open");
  }

  say(): boolean {
    return this.#move("open", "said") || this.#move("offered", "said");
  }

  /** Notes the last of our messages that the closing peer accepted. Returns false if that number is impossible. */
  heard(lastAccepted: number, confirmed: number): boolean {
    if (!(lastAccepted >= confirmed && lastAccepted <= this.#written)) return false;
    this.#lastAccepted = Math.min(lastAccepted, this.#lastAccepted);
    return true;
  }

  /** Says whether the peer may have handled a message that is unanswered when the connection closes. */
  deliveryOf({ serial }: Numbered): Delivery {
    return serial === 0 || serial > this.#lastAccepted ? "not-handled" : "unknown";
  }

  #move(from: Goodbye["state"], to: Goodbye["state"]): boolean {
    if (this.state !== from) return false;
    this.state = to;
    return true;
  }
}
