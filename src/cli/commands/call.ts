import { addAbortSignal } from "node:stream";
import { text } from "node:stream/consumers";
import { messageOf } from "../../common/errors.js";
import type { DeadLetter } from "../../common/events.js";
import type { CommonFlags } from "../conf.js";
import { CommandError, EXIT } from "../exit.js";
import { outputDrained, printJson } from "../output.js";
import { isStream, toJson } from "../to-json.js";
import { withEnv } from "./with-env.js";

export async function ask(uri: string, json: string, flags: CommonFlags, signal: AbortSignal): Promise<void> {
  const message = await readMessage(json, signal);
  await withEnv(flags, async (env) => {
    await printReply(await env.endpointRef(uri).ask(message, { signal }), signal);
  });
}

export async function printReply(reply: unknown, signal: AbortSignal): Promise<void> {
  if (isStream(reply)) await printItems(reply[Symbol.asyncIterator](), signal);
  else printJson(toJson(reply));
}

async function printItems(items: AsyncIterator<unknown>, signal: AbortSignal): Promise<void> {
  // Giving the stream up ends a wait for its next item, and leaves the shutdown nothing to drain.
  const giveUp = (): void => void items.return?.();
  signal.addEventListener("abort", giveUp);
  try {
    for (;;) {
      const { done, value } = await items.next();
      signal.throwIfAborted();
      if (done) return;
      printJson(toJson(value), 0);
      await outputDrained(signal);
    }
  } finally {
    giveUp();
  }
}

export async function send(
  uri: string,
  json: string,
  flags: CommonFlags,
  signal: AbortSignal,
): Promise<void> {
  const message = await readMessage(json, signal);
  const undelivered: DeadLetter[] = [];
  await withEnv(
    flags,
    // The lookup is the only way to learn that the endpoint exists. Shutting down flushes the message.
    async (env) => (await env.setupEndpointRef(uri, { signal })).send(message),
    { onDeadLetter: (letter) => undelivered.push(letter) },
  );
  if (undelivered[0]) throw undelivered[0].error;
}

export async function readMessage(json: string, signal: AbortSignal): Promise<unknown> {
  const source = json === "-" ? await text(addAbortSignal(signal, process.stdin)) : json;
  try {
    return JSON.parse(source);
  } catch (error) {
    throw new CommandError(
      EXIT.usage,
      `The message is not JSON (a string needs its quotes): ${messageOf(error)}`,
    );
  }
}
