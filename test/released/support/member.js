// One process of a cluster, on the build in the given folder. It serves a group and some keys, and calls both.
import { createRequire } from "node:module";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { pathToFileURL } from "node:url";

const KEYS = 100;
const MAX_ROUNDS = 100_000;

const { folder, name, endpoints } = JSON.parse(process.argv[2]);
const load = (entry) =>
  import(pathToFileURL(createRequire(join(folder, "package.json")).resolve(entry)).href);
const { RpcEnv } = await load("flintwire");
const { etcdStore, joinCluster } = await load("flintwire/cluster");

const events = [];
const report = () => new Promise((resolve) => process.send(events.splice(0), resolve));
const failed = (call, { code, delivery }) => events.push({ what: "failed", ...call, code, delivery });
const handle = (call) => {
  events.push({ what: "ran", ...call, to: name });
  return call.id;
};
const endpoint = () => ({ receive: handle, receiveAndReply: handle });

const env = await RpcEnv.create({
  port: 0,
  onDeadLetter: ({ direction, message, error }) => direction === "outgoing" && failed(message, error),
});
const cluster = await joinCluster(env, { name: "upgrade", store: etcdStore({ endpoints }) });
const keyed = await cluster.setupKeyedEndpoint("keyed", endpoint);
await cluster.announce(env.setupEndpoint("replica", endpoint()));
const group = cluster.groupRef("replica");

let isOver = false;
async function keepCalling(route, refFor) {
  for (let round = 0; round < MAX_ROUNDS && !isOver; round++) {
    const [send, ask] = ["send", "ask"].map((kind) => ({
      id: `${name} ${route} ${kind} ${round}`,
      from: name,
      route,
      kind,
    }));
    events.push({ what: "made", ...send }, { what: "made", ...ask });
    const ref = refFor(round);
    ref.send(send);
    await ref.ask(ask).then(
      (reply) => reply === ask.id || failed(ask, { code: "a wrong reply" }),
      (error) => failed(ask, error),
    );
    await sleep(2);
  }
}
const calling = Promise.all([
  keepCalling("key", (round) => keyed.forKey(`key/${round % KEYS}`)),
  keepCalling("group", () => group),
]);

setInterval(report, 50);
process.once("disconnect", () => process.exit(1));
process.once("message", async () => {
  isOver = true;
  await calling;
  const { timedOut } = await env.shutdown({ timeoutMs: 30_000 });
  await report();
  process.exit(timedOut ? 1 : 0);
});
