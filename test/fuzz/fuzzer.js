// Usage: node --max-old-space-size=256 fuzzer.js SEED INPUTS FLOOD_SIZES. It prints its figures as JSON.
import assert from "node:assert/strict";
import { getHeapStatistics } from "node:v8";
import { RpcError } from "../../build/modules/index.js";
import { Random } from "../chaos/random.js";
import { blowUps } from "./blow-ups.js";
import { Listener } from "./conversation.js";
import { mutate } from "./mutate.js";
import { PARSERS } from "./parsers.js";

/** What one input may cost. The time is CPU time, and hundreds of times the usual. */
const allowance = (size) => ({ micros: 100_000 + 10 * size, bytes: 2 * 1024 * 1024 + 512 * size });
/** Compiling and collecting are charged to whichever input is in hand, so a real excess must repeat. */
const ATTEMPTS = 4;

function spent() {
  const { user, system } = process.cpuUsage();
  const heap = getHeapStatistics();
  return { micros: user + system, bytes: heap.used_heap_size + heap.external_memory };
}

/** Resolves to whether the input was accepted, and throws if it was refused badly or cost too much. */
async function judge(target, input) {
  const allowed = allowance([input].flat().reduce((size, part) => size + part.length, 0));
  for (let attempt = 1; ; attempt++) {
    const before = spent();
    let wasAccepted = true;
    try {
      const outcome = target.parse(input);
      if (outcome instanceof Promise) await outcome;
    } catch (error) {
      checkRefusal(error);
      wasAccepted = false;
    }
    const after = spent();
    const excess = Object.keys(allowed).find((unit) => after[unit] - before[unit] > allowed[unit]);
    if (!excess) return wasAccepted;
    assert(
      attempt < ATTEMPTS,
      `It cost ${after[excess] - before[excess]} ${excess}, over ${allowed[excess]}`,
    );
  }
}

function checkRefusal(error) {
  if (!(error instanceof RpcError)) throw error;
  // A catch-all may have dressed up a slip of our own.
  if (error.cause instanceof TypeError) throw error.cause;
  assert.doesNotMatch(error.message, /\p{Cc}/u, "The error's message could drive a terminal");
  assert(error.message.length < 5000, "The error's message is as long as the peer likes");
}

let current;
process.on("uncaughtExceptionMonitor", () => {
  const text = [current?.input ?? []].flat().map((part) => part.toString("hex", 0, 2000));
  console.error(`Failed on ${current?.name}:\n${text.join("\n")}`);
});

async function fuzz(name, target, count, random) {
  const { samples } = target;
  let valid = 0;
  for (const input of samples) {
    current = { name: `a sample of ${name}`, input };
    if (await judge(target, input)) valid++;
  }
  assert(valid > 0.9 * samples.length, `Only ${valid} of ${samples.length} samples are accepted unchanged`);
  let accepted = 0;
  for (let index = 0; index < count; index++) {
    const input = (target.mutate ?? mutate)(random.pick(samples), random, samples);
    current = { name: `${name}, input ${index}`, input };
    if (await judge(target, input)) accepted++;
  }
  return { accepted, refused: count - accepted };
}

const [seed, inputs, floodSizes] = process.argv.slice(2).map(Number);
const random = new Random(seed);
const listener = new Listener();
await listener.start();
const targets = Object.entries({
  ...PARSERS,
  "native conversation": await listener.target("auto", 2),
  "Spark conversation": await listener.target("spark", 0.6),
});
const shares = targets.reduce((sum, [, { share }]) => sum + share, 0);
const figures = { targets: {}, blowUps: 0 };
for (const [name, target] of targets) {
  const count = Math.ceil((inputs * target.share) / shares);
  figures.targets[name] = await fuzz(name, target, count, new Random(random.seed()));
}
await listener.close();
for (const [name, target, input] of blowUps(floodSizes)) {
  current = { name, input };
  await judge(target, input);
  figures.blowUps++;
}
assert.deepEqual(
  [...Object.keys(Object.prototype), ...Object.keys(Array.prototype)],
  [],
  "A prototype was changed",
);
console.log(JSON.stringify(figures));
