// Its argument is the path of libsql. pg is not installed here, which must matter only to a Postgres store in use.
const Database = require(process.argv[2]);

async function exercise(load) {
  const { RpcEnv } = await load("flintwire");
  const { joinCluster } = await load("flintwire/cluster");
  const { sqliteStore } = await load("flintwire/sqlite");
  const { postgresStore } = await load("flintwire/postgres");
  const env = await RpcEnv.create({ port: 0 });
  const cluster = await joinCluster(env, { name: "shop", store: sqliteStore(new Database("shop.db")) });
  const counters = await cluster.setupDurableEndpoint("counter", (_key, { storage }) => ({
    receiveAndReply() {
      const count = storage.value("count");
      count.set((count.get() ?? 0) + 1);
      return count.get();
    },
  }));
  console.log(await counters.forKey("a").ask(null));
  await env.shutdown();
  const store = postgresStore({ host: `${__dirname}/no-server` });
  return store.grantLease(1000).catch((error) => error.message);
}

(async () => {
  console.log([await exercise(require), await exercise((name) => import(name))].join("\n"));
})();
