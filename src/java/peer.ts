import type { EndpointAddress } from "../common/address.js";

/** Spark 3 is built with Scala 2.12 and Spark 4 with 2.13. They serialize collections differently. */
export type ScalaLine = "2.12" | "2.13";

/** What the codec needs to know about the other end of a connection. */
export interface JvmPeer {
  /** While this is undefined, decoding sets it from the first class that gives it away. */
  scala: ScalaLine | undefined;
  /** The value that a ref is read as. Undefined leaves it a JavaObject. */
  toRef(endpoint: EndpointAddress): unknown;
  /** Where an object that is not plain points, if it is a ref. */
  fromRef(value: object): EndpointAddress | undefined;
}

/** The value cannot be written until the peer's Scala line is known. */
export class ScalaLineNeeded extends Error {
  constructor() {
    super("This value is written differently for Scala 2.12 and 2.13, and the peer's is not known");
  }
}

export function lineOf(peer: JvmPeer): ScalaLine {
  if (peer.scala === undefined) throw new ScalaLineNeeded();
  return peer.scala;
}

/** The question that `endpoint-verifier` answers. */
export class CheckExistence {
  readonly name: string;

  constructor(name: string) {
    this.name = name;
  }
}

/** Spark's `netty.RpcFailure`: a reply that makes the ask fail with `error`. */
export class JvmFailure {
  readonly error: unknown;

  constructor(error: unknown) {
    this.error = error;
  }
}
