import { type ErrorParts, messageOf } from "../common/errors.js";
import { ArrayNode, type Item, ObjectNode } from "./graph.js";
import { commonClasses, describe, once } from "./known-classes.js";
import type { Budget } from "./limits.js";

// A JavaScript error travels as a RuntimeException, which every JVM can read. Its name and code ride in the
// top stack frame, `at <js>.TypeError(CODE)`, where a JVM shows them and keeps them if it passes the error on.

const NAME_FRAME = "<js>";
const SCRIPT_FRAME = "js";
const MOST_FRAMES = 1024;
const MOST_CAUSES = 32;
const LONGEST_FRAME = 500;
const UNKNOWN_LINE = -1;
const NATIVE_LINE = -2;

const THROWABLE_FIELDS = new Set(["cause", "detailMessage", "stackTrace", "suppressedExceptions"]);

export function isThrowable(node: ObjectNode): boolean {
  return node.descriptor.lineage[0]?.name === "java.lang.Throwable";
}

/** The fields that subclasses of Throwable add, such as SparkException's `errorClass`. */
export function ownFieldsOf(node: ObjectNode): string[] {
  return [...node.descriptor.slots.keys()].filter((name) => !THROWABLE_FIELDS.has(name));
}

/** The parts of a Throwable that cannot lead back to it. */
export function describeThrowable(node: ObjectNode, budget: Budget): ErrorParts {
  const frames = framesOf(node, budget);
  const origin = frames[0]?.find("declaringClass") === NAME_FRAME ? frames.shift() : undefined;
  const name = origin?.string("methodName") ?? node.descriptor.name;
  const code = textOf(origin?.find("fileName"));
  const message = textOf(node.find("detailMessage")) ?? "";
  const lines = [message === "" ? name : `${name}: ${message}`, ...frames.map(formatFrame)];
  for (const line of lines) budget.spendOnText(line);
  return { name, message, stack: lines.join("\n"), fields: code === undefined ? undefined : { code } };
}

function textOf(item: Item | undefined): string | undefined {
  return typeof item === "string" ? item : undefined;
}

function framesOf(node: ObjectNode, budget: Budget): ObjectNode[] {
  const trace = node.find("stackTrace");
  if (!(trace instanceof ArrayNode) || !Array.isArray(trace.items)) return [];
  budget.spend(Math.min(trace.items.length, MOST_FRAMES));
  return trace.items.slice(0, MOST_FRAMES).filter((frame) => frame instanceof ObjectNode);
}

function formatFrame(frame: ObjectNode): string {
  const line = frame.int("lineNumber");
  const file = textOf(frame.find("fileName")) ?? (line === NATIVE_LINE ? "Native Method" : "Unknown Source");
  const owner = frame.string("declaringClass");
  const method =
    owner === SCRIPT_FRAME ? frame.string("methodName") : `${owner}.${frame.string("methodName")}`;
  return `    at ${method} (${line < 0 ? file : `${file}:${line}`})`;
}

const frameArray = once(() => describe("[Ljava.lang.StackTraceElement;", 0n));

/** Whatever was thrown, with its causes, as a RuntimeException. */
export function throwableNode(thrown: unknown, budget: Budget): ObjectNode {
  const chain = [thrown];
  for (let last = thrown; last instanceof Error && chain.length < MOST_CAUSES; ) {
    last = last.cause;
    if (last === undefined || last === null || chain.includes(last)) break;
    chain.push(last);
  }
  const { runtimeException, emptyList } = commonClasses();
  const noneSuppressed = new ObjectNode(emptyList);
  let node: ObjectNode | null = null;
  for (const error of chain.reverse()) {
    const trace = new ArrayNode(frameArray(), traceOf(error));
    budget.spend(trace.items.length);
    node = new ObjectNode(runtimeException, [node, messageOf(error), trace, noneSuppressed]);
  }
  return node as ObjectNode;
}

function traceOf(error: unknown): ObjectNode[] {
  const { name, code, stack }: { name?: unknown; code?: unknown; stack?: unknown } =
    error instanceof Error ? error : {};
  const origin = frameNode(
    NAME_FRAME,
    typeof name === "string" ? name : "Error",
    typeof code === "string" ? code : null,
    UNKNOWN_LINE,
  );
  const lines = typeof stack === "string" ? stack.split("\n", MOST_FRAMES) : [];
  return [origin, ...lines.filter((line) => line.startsWith("    at ")).map(parseFrame)];
}

/** Takes `at method (file:line:column)`, where all but the file may be missing. */
function parseFrame(line: string): ObjectNode {
  const text = line.slice("    at ".length, LONGEST_FRAME);
  const open = text.endsWith(")") ? text.indexOf(" (") : -1;
  const place = open < 0 ? text : text.slice(open + 2, -1);
  const position = /:(\d{1,9})(?::\d{1,9})?$/.exec(place);
  const method = open < 0 ? "<anonymous>" : text.slice(0, open);
  return frameNode(
    SCRIPT_FRAME,
    method,
    place.slice(0, position?.index),
    position ? Number(position[1]) : UNKNOWN_LINE,
  );
}

function frameNode(owner: string, method: string, file: string | null, line: number): ObjectNode {
  return new ObjectNode(commonClasses().stackFrame, [line, owner, file, method]);
}
