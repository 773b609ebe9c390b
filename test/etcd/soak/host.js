// One host of the soak. It owns lists, and calls them too: a host that is cut off is the caller most likely to
// reach a stale owner.
import { readSpelling, spelling } from "../../groups/soak/streams.js";
import { lostSendsTo, startTraffic } from "./traffic.js";

const { build, name, port, advertisedPort, endpoints, database, leaseMs, traffic } = JSON.parse(
  process.argv[2],
);
const { RpcEnv } = await import(new URL("index.js", build));
const { etcdStore, joinCluster } = await import(new URL("cluster.js", build));

const log = (_fields, text) => process.env.VERBOSE && console.log(`${name}: ${text}`);
const records = [];
const record = (each) => records.push(each);
const env = await RpcEnv.create({
  port,
  advertisedPort,
  logger: { debug() {}, warn: log, error: log },
  onDeadLetter: lostSendsTo(record),
});
const rows = env.endpointRef(database);

function list(key, { epoch }) {
  let items;
  // Set when a save has failed, since the list in memory may then differ from the stored one.
  let isInDoubt = false;
  const load = async () => {
    items = await rows.ask({ type: "load", key, epoch, owner: name });
    isInDoubt = false;
  };
  async function add({ item, upload }) {
    if (upload) await readSpelling(upload, item);
    if (isInDoubt) await load();
    isInDoubt = true;
    await rows.ask({ type: "save", key, epoch, items: [...items, item] });
    items.push(item);
    isInDoubt = false;
    return { owner: name, epoch };
  }
  return {
    onStart: load,
    receive: { add },
    receiveAndReply: {
      add,
      read: ({ hasStream }) => ({ owner: name, epoch, download: hasStream && spelling(key) }),
    },
  };
}

const cluster = await joinCluster(env, {
  name: "soak",
  store: etcdStore({ endpoints, timeoutMs: Math.ceil(leaseMs / 2) }),
  leaseMs,
});
const lists = await cluster.setupKeyedEndpoint("list", list);

const report = () => new Promise((resolve) => process.send({ calls: records.splice(0) }, resolve));
const reporter = setInterval(report, 100);
const stopTraffic = startTraffic(lists, { name, ...traffic }, record);

process.once("message", () => stopTraffic().then(() => process.send("quiet")));
process.once("disconnect", () => process.exit(1));
process.once("SIGTERM", async () => {
  await stopTraffic();
  await env.shutdown({ timeoutMs: 30_000 });
  clearInterval(reporter);
  await report();
  process.exit();
});
process.send("ready");
