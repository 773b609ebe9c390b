// One life of one role. It stops at the first wrong thing that it sees itself; the audit finds the rest.
import { subscribe } from "node:diagnostics_channel";
import { getEventListeners } from "node:events";
import { Server } from "node:net";
import { setTimeout as sleep } from "node:timers/promises";
import { RpcEnv } from "flintwire";
import { peerNumbering, setUpEndpoints } from "./endpoints.js";
import { DELIVERIES, Event, Journal } from "./journal.js";
import { counted, pendingIn, watchForLeaks } from "./leaks.js";
import { ENDPOINTS, ENV_OPTIONS, Link, ROLES, speakNative } from "./plan.js";
import { Random } from "./random.js";
import { openSources } from "./streams.js";
import { EXPECTED_CODES, Traffic } from "./traffic.js";

const PROGRESS_STEP = 250;
const PATIENCE_MS = 20_000;

const { role, life, seed, ports, journalPath } = JSON.parse(process.argv[2]);
const { listens, dialect } = ROLES[role];
const journal = new Journal(journalPath);

function fail(error) {
  console.error(error);
  process.exit(1);
}

async function expectNone(list) {
  for (let waitedMs = 0; list().length > 0; waitedMs += 10) {
    if (waitedMs > PATIENCE_MS) throw new Error(`Left behind: ${list().join(", ")}`);
    await sleep(10);
  }
}

const commands = {
  prepareToDie: () => journal.makeDurable(),
  measure() {
    globalThis.gc();
    return process.memoryUsage().heapUsed;
  },
  async stopSending() {
    traffic.stop();
    await expectNone(unfinishedCalls);
  },
  async settle() {
    await expectNone(() => [...pendingIn(env), ...counted("streams", openSources.size)]);
  },
  async shutDown(timeoutMs) {
    traffic.stop();
    await env.shutdown({ timeoutMs });
    await expectNone(() => [...unfinishedCalls(), ...counted("streams", openSources.size), ...leaks()]);
    journal.makeDurable();
    // From here nothing may hold the process open.
    process.channel.unref();
  },
};

const unfinishedCalls = () => [
  ...counted("unsettled asks", traffic.unsettled),
  ...counted("waiting senders", traffic.runningLoops),
  ...counted("abort listeners", getEventListeners(traffic.lastingSignal, "abort").length),
];

process.on("disconnect", () => process.exit(1));
process.on("message", async ({ command, argument }) => {
  process.send({ command, result: await commands[command](argument) });
});
subscribe("flintwire:disconnected", ({ reason }) => EXPECTED_CODES.has(reason.code) || fail(reason));
const leaks = watchForLeaks();

// An env tells only its advertised address, which is the proxy's.
let boundPort;
const { listen } = Server.prototype;
Server.prototype.listen = function (...args) {
  this.once("listening", () => {
    boundPort = this.address().port;
  });
  return listen.apply(this, args);
};

const env = await RpcEnv.create({
  ...ENV_OPTIONS,
  ...(listens && { port: 0, advertisedPort: ports[role] }),
  dialect,
  onDeadLetter({ message, error }) {
    if (!EXPECTED_CODES.has(error.code)) fail(error);
    // A bounced Join comes back without its content, since that holds refs.
    if (message?.type !== "Numbered") return;
    journal.add(Event.deadLetter, message.life, message.number, DELIVERIES.indexOf(error.delivery));
  },
});

const member = { env, role, life, journal, fail, numberOf: peerNumbering(life) };
const traffic = new Traffic(member, new Random(seed));
const callbackRoutes = new Map();
let handled = 0;

function onHandled() {
  if (++handled % PROGRESS_STEP === 0) process.send({ handled: PROGRESS_STEP });
}

function onJoin({ role: client, quick, slow }) {
  const link = speakNative(role, client) ? Link.all : member.numberOf(quick.peer);
  const known = callbackRoutes.get(client);
  const route = Object.assign(known ?? {}, { role: client, link, quick, slow });
  callbackRoutes.set(client, route);
  if (!known) traffic.keepBusy(route);
}

function routeTo(listener) {
  const refs = ENDPOINTS.map((name) => [
    name,
    env.endpointRef(`spark://${name}@127.0.0.1:${ports[listener]}`),
  ]);
  const sparkLink = listens ? Link.unknown : Link.samePeer;
  const link = speakNative(role, listener) ? Link.all : sparkLink;
  const route = { role: listener, link, ...Object.fromEntries(refs) };
  if (!listens) route.greet = () => route.quick.send({ type: "Join", role, ...ownRefs });
  return route;
}

const ownRefs = setUpEndpoints(member, onHandled, onJoin);
process.send({ command: "start", result: boundPort });
for (const [other, { listens }] of ROLES.entries())
  if (listens && other !== role) traffic.keepBusy(routeTo(other));
