// One of the three processes. Each hosts a share of the lots, and answers HTTP requests about any of them.
import { serve } from "@hono/node-server";
import { RpcEnv, sseResponse } from "flintwire";
import { joinCluster } from "flintwire/cluster";
import { Hono } from "hono";
import { bodyLimit } from "hono/body-limit";
import { csrf } from "hono/csrf";
import { HTTPException } from "hono/http-exception";
import { lot } from "./lot.js";
import type { Sale } from "./sale.js";
import { openStore } from "./store.js";

const [processName = "", saleJson = ""] = process.argv.slice(2);
const sale: Sale = JSON.parse(saleJson);

const env = await RpcEnv.create({ port: 0 });
const cluster = await joinCluster(env, { name: sale.name, store: await openStore(sale.sqliteFile) });
const lots = await cluster.setupDurableEndpoint("lot", (id, durable) =>
  lot(new Date(sale.lots[id]?.closesAt ?? 0), processName, durable),
);

const stopping = new AbortController();
const app = new Hono().use(csrf());
app.get("/lots", async (c) => {
  // A lot whose owner has just been killed is listed without its summary.
  const listed = Object.entries(sale.lots).map(async ([id, item]) => {
    const summary = lots.forKey(id).ask({ type: "summary" }, { timeoutMs: 750 });
    return { id, ...item, ...(await summary.catch(() => undefined)) };
  });
  return c.json(await Promise.all(listed));
});
app.use("/lots/:id/*", async (c, next) =>
  Object.hasOwn(sale.lots, c.req.param("id")) ? next() : c.notFound(),
);
app.get("/lots/:id/events", (c) =>
  sseResponse(c.req.raw, lots.forKey(c.req.param("id")), { type: "watch" }, { signal: stopping.signal }),
);
app.post("/lots/:id/bids", bodyLimit({ maxSize: 1024 }), async (c) => {
  // A site with accounts puts the user's id in front of this key.
  const options = { idempotencyKey: c.req.header("idempotency-key"), timeoutMs: 20_000 };
  const reply = await lots.forKey(c.req.param("id")).ask({ type: "bid", bid: await c.req.json() }, options);
  return c.json(reply, reply.refusal ? 409 : 200);
});
app.onError((error, c) => {
  if (error instanceof HTTPException) return error.getResponse();
  const isBadRequest =
    /^(INVALID_|POSITION_)/.test(Reflect.get(error, "code")) || error instanceof SyntaxError;
  return c.json({ refusal: error.message }, isBadRequest ? 400 : 503);
});

const server = serve({ fetch: app.fetch, hostname: "127.0.0.1", port: 0 }, ({ port }) =>
  process.send?.(port),
);

// Feeds end first, so that browsers reconnect elsewhere. Requests then finish, and the shutdown hands the lots over.
process.once("SIGTERM", () => {
  stopping.abort();
  if ("keepAliveTimeout" in server) server.keepAliveTimeout = 1;
  server.close(() => env.shutdown().then(() => process.exit()));
});
process.once("disconnect", () => process.exit());
