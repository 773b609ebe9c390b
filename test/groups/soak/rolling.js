import { fork } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { RpcEnv } from "flintwire";
import { readSpelling, spelling } from "./streams.js";

const REPLICAS = 3;
/** Processes that load ahead of their turn, since loading is most of what a restart takes. */
const SPARES = 4;
const IN_FLIGHT = 256;
/** What a new replica answers before the next one is stopped. */
const ANSWERS_TO_WARM = 300;
const MAX_CALLS = 50_000_000;
const STEP_TIMEOUT_MS = 60_000;
/** What a call is goes by its id. Their number is odd, so that each kind gets every key. */
const KINDS = [
  { isSend: true },
  {},
  { isSend: true, hasUpload: true },
  { hasUpload: true },
  { isSend: true },
  { wantsDownload: true },
  { mayRepeat: true },
];
const KEYS = 16;

const kindOf = (id) => KINDS[id % KINDS.length];
const keyOf = (id) => `key ${id % KEYS}`;

/**
 * Restarts three replicas in turn under load, and checks the client's outcomes against their journals.
 * With SIGKILL some asks are idempotent. Returns the counts, and the `problems` that it found.
 * Once `stopping` fires it makes no more restarts, and checks those that it has made.
 */
export async function rollingRestarts({ restarts, signal, stopping }) {
  const folder = mkdtempSync(join(tmpdir(), "flintwire-fleet-"));
  const started = [];
  const spawn = () => fork(new URL("./replica.js", import.meta.url), { execArgv: [] });
  const spares = Array.from({ length: SPARES }, spawn);
  const answers = new Map();
  const progress = new EventTarget();
  /** By the call's id: the error, and whether its replica was the one being stopped. */
  const failures = new Map();
  const isIdempotent = (id) => signal === "SIGKILL" && kindOf(id).mayRepeat;
  let calls = 0;
  let isOver = false;
  let victim;
  // The member that an ask last went to, until its caller has the outcome.
  const sentTo = new Map();
  const outgoing = (call, next) =>
    call.kind === "send"
      ? next()
      : next().finally(() => sentTo.set(call.message.id, call.peer.address?.port));
  const strayLetters = [];
  function onDeadLetter({ message, error }) {
    if (message) failures.set(message.id, { error });
    else strayLetters.push(`A dead letter lacks its message: ${error.message}`);
  }
  const env = await RpcEnv.create({ interceptors: [{ outgoing }], onDeadLetter });

  function inTime(emitter, event) {
    return once(emitter, event, { signal: AbortSignal.timeout(STEP_TIMEOUT_MS) }).catch((cause) => {
      const { groups, peers } = env.stats();
      const where = `No "${event}" came after ${started.length} starts`;
      throw new Error(`${where}. The client has ${JSON.stringify({ groups, peers })}`, { cause });
    });
  }

  async function start(port) {
    const journal = join(folder, `${started.length}`);
    if (started.length + spares.length < REPLICAS + restarts) spares.push(spawn());
    const child = spares.shift();
    child.send({ port, journal });
    const replica = { child, journal };
    started.push(replica);
    [replica.port] = await inTime(child, "message");
    return replica;
  }

  const unclean = [];
  async function stop({ child }, how) {
    child.kill(how);
    const [code] = await inTime(child, "exit");
    if (how === "SIGTERM" && code !== 0) unclean.push(`Process ${child.pid} ended with exit code ${code}`);
  }

  async function keepCalling(group) {
    while (!isOver && calls < MAX_CALLS) {
      const id = calls++;
      const { isSend, hasUpload, wantsDownload } = kindOf(id);
      const message = { id, wantsDownload, upload: hasUpload && spelling(`upload ${id}`) };
      if (isSend) {
        group.forKey(keyOf(id)).send(message);
        continue;
      }
      try {
        const { pid, download } = await group.ask(
          message,
          isIdempotent(id) ? { idempotent: true } : undefined,
        );
        if (wantsDownload) await readSpelling(download, `download ${id}`);
        answers.set(pid, (answers.get(pid) ?? 0) + 1);
        if (answers.get(pid) === ANSWERS_TO_WARM) progress.dispatchEvent(new Event("warm"));
      } catch (error) {
        failures.set(id, { error, wasOnVictim: sentTo.get(id) === victim?.port });
      }
      sentTo.delete(id);
    }
  }

  try {
    const replicas = [];
    while (replicas.length < REPLICAS) replicas.push(await start(0));
    const group = env.groupRef(
      "work",
      replicas.map(({ port }) => `127.0.0.1:${port}`),
    );
    const load = Array.from({ length: IN_FLIGHT }, () => keepCalling(group));
    let n = 0;
    for (; n < restarts && !stopping?.aborted; n++) {
      while (!replicas.every(({ child }) => answers.get(child.pid) >= ANSWERS_TO_WARM)) {
        await inTime(progress, "warm");
      }
      victim = replicas[n % REPLICAS];
      await stop(victim, signal);
      replicas[n % REPLICAS] = await start(victim.port);
    }
    isOver = true;
    await Promise.all(load);
    const { retries, overBudget, ejections } = env.stats().groups[0];
    // Sends may still wait in the client, and then in an inbox.
    await env.shutdown({ timeoutMs: STEP_TIMEOUT_MS });
    for (const replica of replicas) await stop(replica, "SIGTERM");
    const journals = started.map(({ journal }) => readJournal(journal));
    const runs = new Uint8Array(calls);
    for (const ids of journals) for (const id of ids) runs[id]++;
    const isSend = (id) => kindOf(id).isSend;
    const mayFail = signal === "SIGKILL";
    const problems = [
      ...unclean,
      ...audit({ runs, failures, isIdempotent, isSend, mayFail }),
      ...(mayFail ? [] : [...strayLetters, ...overtaken({ journals, isSend, keyOf })]),
    ];
    const ranTwice = runs.reduce((sum, count) => sum + (count > 1), 0);
    return { restarts: n, calls, failed: failures.size, ranTwice, retries, overBudget, ejections, problems };
  } finally {
    isOver = true;
    for (const child of [...spares, ...started.map(({ child }) => child)]) child.kill("SIGKILL");
    await env.shutdown();
    rmSync(folder, { recursive: true });
  }
}

function readJournal(path) {
  const bytes = readFileSync(path);
  return Uint32Array.from({ length: bytes.length >> 2 }, (_, index) => bytes.readUInt32LE(4 * index));
}

export function* audit({ runs, failures, isIdempotent, isSend, mayFail }) {
  for (const [id, count] of runs.entries()) {
    const call = `${isSend(id) ? "Send" : "Ask"} ${id}`;
    const failure = failures.get(id);
    // A send that had reached an inbox ends with a process that is killed, and nobody is told.
    const mayVanish = mayFail && isSend(id);
    if (count > 1 && !isIdempotent(id)) yield `${call} ran ${count} times`;
    if (count === 0 && !failure && !mayVanish) yield `${call} did not fail, but is in no journal`;
    if (!failure) continue;
    const { error, wasOnVictim } = failure;
    const isExcused = mayFail && !isIdempotent(id) && (wasOnVictim || isSend(id));
    if (isExcused && error.delivery === "unknown") continue;
    yield `${call} failed: ${error.code}, ${error.delivery}: ${error.message}`;
  }
}

/** Replicas run side by side, so a key's sends have an order only within one journal. */
export function* overtaken({ journals, isSend, keyOf }) {
  for (const ids of journals) {
    const latest = new Map();
    for (const id of ids.filter(isSend)) {
      const later = latest.get(keyOf(id));
      if (later > id) yield `Send ${id} ran after send ${later} of the same key`;
      else latest.set(keyOf(id), id);
    }
  }
}
