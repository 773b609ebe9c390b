import { messageOf, RpcError } from "../common/errors.js";
import { printable, quote } from "../common/text.js";

/** One step from a container to a value in it. A step without a key does not show in the path. */
export interface Step {
  readonly container: object;
  readonly key: string | number | undefined;
}

/** The error for what was thrown at the end of `steps`, which start at the `root` that was being encoded. */
export function explainFailure(thrown: unknown, steps: readonly Step[], root = "message"): RpcError {
  // A cycle runs into some limit, so it is looked for only now and costs a good message nothing.
  const seen = new Set<object>();
  for (const [index, { container }] of steps.entries()) {
    if (seen.has(container))
      return unencodable(root, steps.slice(0, index), "it refers back to a value that holds it");
    seen.add(container);
  }
  if (thrown instanceof RpcError && thrown.code === "LIMIT_EXCEEDED") return thrown;
  return unencodable(root, steps, printable(messageOf(thrown)), thrown);
}

function unencodable(root: string, steps: readonly Step[], problem: string, cause?: unknown): RpcError {
  const path = printable(steps.map(({ key }) => accessor(key)).join(""));
  return new RpcError("UNENCODABLE", `Cannot encode ${root}${path}: ${problem}`, { cause });
}

function accessor(key: Step["key"]): string {
  if (key === undefined) return "";
  if (typeof key === "number") return `[${key}]`;
  return /^[A-Za-z_$][\w$]*$/.test(key) ? `.${key}` : `[${quote(key)}]`;
}
