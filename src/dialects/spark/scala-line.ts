import { VERIFIER_NAME } from "../../dispatch/verifier.js";
import type { JavaCodec } from "../../java/codec.js";
import { CheckExistence, type ScalaLine } from "../../java/index.js";
import { bareAsk, type Ends } from "./bare-ask.js";
import { parseFailure } from "./failures.js";

/** The top frame of Spark 3's "Could not find" trace. A wrong guess costs one ERROR in the peer's log. */
const SPARK_3_REFUSAL = "Dispatcher.scala:178";

const NO_REFS = { toRef: (): undefined => undefined, fromRef: (): undefined => undefined };

/** Finds the peer's Scala version by sending a lookup in each, starting with the one that `refusal` hints at. */
export async function confirmScalaLine(ends: Ends, codec: JavaCodec, refusal: string): Promise<ScalaLine> {
  const lines: ScalaLine[] = refusal.includes(SPARK_3_REFUSAL) ? ["2.12", "2.13"] : ["2.13", "2.12"];
  let mismatch: unknown;
  for (const scala of lines) {
    const { failure } = await bareAsk(ends, VERIFIER_NAME, (writer) =>
      codec.encode(writer, new CheckExistence(VERIFIER_NAME), { ...NO_REFS, scala }),
    );
    const error = failure === undefined ? undefined : parseFailure(failure);
    // A client-mode JVM has no verifier, but it reads the message before it finds that out.
    if (!error || error.code === "ENDPOINT_NOT_FOUND") return scala;
    if (error.code !== "UID_MISMATCH") throw error;
    mismatch ??= error;
  }
  throw mismatch;
}
