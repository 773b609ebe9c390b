import { setTimeout as sleep } from "node:timers/promises";
import { ChaosProxy } from "../../chaos/proxy.js";
import { startPostgres } from "../../postgres/support/postgres.js";
import { POSTGRES_FAULTS } from "./faults.js";

/** The store's commit is one statement, which calls this procedure. The COMMIT is inside it. */
const COMMIT = "commit_keys";
/** Postgres's ReadyForQuery outside a transaction, which ends its answer. */
const READY = "Z\0\0\0\x05I";
const CUT_TIMEOUT_MS = 8000;
const SETTINGS = { max_connections: 200, wal_keep_size: "256MB", wal_retrieve_retry_interval: "100ms" };

/** Each is given a connection's two flows, and the chunk that starts a commit. It resolves when it has cut. */
const CUTS = {
  async before([up, down]) {
    for (const { from } of [up, down]) from.destroy();
  },

  /** The host sees the cut at once, and the statement reaches Postgres later, perhaps after its own repeat. */
  async during([up, down], chunk, random) {
    down.trouble = async () => {};
    up.from.destroy();
    await sleep(random.between(20, 500));
    up.write(chunk);
  },

  after: ([up, down], chunk) =>
    new Promise((resolve) => {
      down.from.once("close", resolve);
      down.trouble = async (answer) => {
        if (answer.includes(READY)) for (const { from } of [up, down]) from.destroy();
      };
      up.write(chunk);
    }),
};

/** A primary with a synchronous standby. Each process reaches whichever is the primary through its own proxy. */
export async function postgresDatabase() {
  let primary = await startPostgres(SETTINGS);
  let standby = await primary.startStandby();
  const proxies = [];

  function leadTo(port) {
    for (const proxy of proxies) proxy.targetPort = port;
  }

  return {
    faults: POSTGRES_FAULTS,

    async openWay() {
      const proxy = Object.assign(new ChaosProxy(), { targetPort: primary.port });
      proxies.push(proxy);
      const url = Object.assign(new URL(primary.url), { port: await proxy.listen() });
      return { settings: { connectionString: url.href } };
    },

    /** Cuts the connection of the next commit that any host makes, and says whether there was one. */
    async cutCommit(when, random) {
      let cutting;
      const watched = [];
      const watch = (link) => {
        const [up] = link;
        up.trouble = async (chunk) => {
          if (cutting || !chunk.includes(COMMIT)) return up.write(chunk);
          cutting = CUTS[when](link, chunk, random);
          // The proxy passes a close on only when this has resolved.
          if (when === "during") await cutting;
        };
        watched.push(up);
      };
      for (
        const dueAt = performance.now() + CUT_TIMEOUT_MS;
        !cutting && performance.now() < dueAt;
        await sleep(20)
      ) {
        for (const proxy of proxies) [...proxy.links].filter(([up]) => !up.trouble).forEach(watch);
      }
      for (const up of watched) up.trouble = undefined;
      await cutting;
      return cutting !== undefined;
    },

    async crash(downMs) {
      await primary.crash();
      await sleep(downMs);
      await primary.start();
      // A commit waits for the standby, so this shows that the standby has all that the primary has recovered.
      await primary.query("CREATE TABLE recovered (); DROP TABLE recovered");
    },

    async failOver() {
      await primary.stop();
      // For a moment the hosts reach a server that is still read-only.
      leadTo(standby.port);
      await standby.promote();
      [primary, standby] = [standby, undefined];
      standby = await primary.startStandby();
    },

    async stop() {
      for (const proxy of proxies) proxy.close();
      await Promise.all([primary.stop(), standby?.stop()]);
    },
  };
}
