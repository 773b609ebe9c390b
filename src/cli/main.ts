#!/usr/bin/env node
import { CommanderError } from "commander";
import { messageOf, RemoteError } from "../common/errors.js";
import { EXIT, exitCodeOf } from "./exit.js";
import { warn } from "./output.js";
import { createProgram } from "./program.js";

const interrupt = new AbortController();
// Once each, so that a second signal ends the process at once.
process.once("SIGINT", () => interrupt.abort());
process.once("SIGTERM", () => interrupt.abort());

process.stdout.on("error", (error: NodeJS.ErrnoException) => {
  // A reader such as `head` has seen all that it wants.
  if (error.code === "EPIPE") process.exit();
  warn(`Cannot write the output: ${error.message}`);
  process.exit(EXIT.failed);
});

/** A wrapper such as InvocationTargetException says nothing by itself, so the innermost cause is added. */
function rootCauseOf(error: Error): string {
  const chain = new Set([error]);
  for (const { cause } of chain) if (cause instanceof Error) chain.add(cause);
  const root = [...chain].at(-1) as Error;
  return root === error ? "" : ` (caused by ${root.name}: ${root.message.split("\n", 1)[0]})`;
}

async function describe(error: unknown): Promise<string> {
  // A JVM's failure goes on to a stack trace, whose line breaks may be escaped already.
  const [line = ""] = messageOf(error)
    .trimStart()
    .split(/\r?\n|\\u000a/);
  if (error instanceof RemoteError) return `${error.name}: ${line}${rootCauseOf(error)}`;
  return (await import("./explain.js")).explain(error, line);
}

async function report(error: unknown): Promise<number> {
  if (interrupt.signal.aborted) return EXIT.interrupted;
  if (error instanceof CommanderError) return error.exitCode === 0 ? EXIT.ok : EXIT.usage;
  warn(await describe(error));
  return exitCodeOf(error);
}

createProgram(interrupt.signal)
  .parseAsync()
  .catch(async (error: unknown) => {
    process.exitCode = await report(error);
  });
