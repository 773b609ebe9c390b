// A live auction on three processes. The application is lot.ts, server.ts and store.ts. This file stands in for a
// load balancer and an orchestrator: it serves the page, passes requests on, and works the page's buttons.
//   npm run example:auction
//   DATABASE_URL=postgres://localhost/shop npm run example:auction -- --port 8080 --seconds 60
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { createServer, type IncomingMessage, request, type ServerResponse } from "node:http";
import type { AddressInfo } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { pipeline } from "node:stream";
import { fileURLToPath } from "node:url";
import { parseArgs } from "node:util";
import { getRequestListener } from "@hono/node-server";
import { serveStatic } from "@hono/node-server/serve-static";
import { type Context, Hono } from "hono";
import { csrf } from "hono/csrf";
import { secureHeaders } from "hono/secure-headers";
import { ServerProcess } from "./processes.js";
import { newSale } from "./sale.js";

const { values: flags } = parseArgs({
  options: { port: { type: "string", default: "0" }, seconds: { type: "string", default: "150" } },
});
if (!/^[1-9]\d{0,5}$/.test(flags.seconds)) throw new Error("--seconds takes a whole number above 0");

const folder = mkdtempSync(join(tmpdir(), "auction-"));
process.once("exit", () => rmSync(folder, { recursive: true, force: true }));
const sale = newSale(join(folder, "sale.db"), Number(flags.seconds));
const servers = ["A", "B", "C"].map((name) => new ServerProcess(name, sale));

let isBusy = false;

/** One upset at a time, so that some process is always up. */
function upset(c: Context, action: () => Promise<void>): Response {
  if (isBusy) return c.body(null, 409);
  isBusy = true;
  void action()
    .catch(console.error)
    .finally(() => {
      isBusy = false;
    });
  return c.body(null, 202);
}

const app = new Hono();
app.use(csrf(), secureHeaders({ contentSecurityPolicy: { defaultSrc: ["'self'"], imgSrc: ["data:"] } }));
app.get("/processes", (c) => c.json({ isBusy, servers }));
app.post("/processes/:name/kill", (c) => {
  const server = servers.find(({ name }) => name === c.req.param("name"));
  return server ? upset(c, () => server.crash()) : c.notFound();
});
app.post("/processes/roll", (c) =>
  upset(c, async () => {
    for (const server of servers) await server.restart();
  }),
);
app.use(serveStatic({ root: fileURLToPath(new URL("../../auction/page", import.meta.url)) }));

let turn = 0;

/** A failure cuts the browser's connection. An EventSource tries again after that, and never after a 502. */
function forward(incoming: IncomingMessage, outgoing: ServerResponse): void {
  const up = servers.filter(({ state }) => state === "up");
  const port = up[turn++ % up.length]?.port;
  if (!port) return void outgoing.destroy();
  const { method, url: path, headers } = incoming;
  const upstream = request({ host: "127.0.0.1", port, method, path, headers }, (response) => {
    pipeline(response, outgoing.writeHead(response.statusCode ?? 502, response.headers), () => {});
  });
  incoming.pipe(upstream).on("error", () => outgoing.destroy());
  outgoing.on("close", () => upstream.destroy());
}

const servePage = getRequestListener(app.fetch);
const front = createServer((incoming, outgoing) => {
  // Another site could point a name of its own at loopback, and so reach the buttons.
  if (!/^(127\.0\.0\.1|localhost)(:\d+)?$/.test(incoming.headers.host ?? "")) outgoing.writeHead(421).end();
  else if (incoming.url?.startsWith("/lots")) forward(incoming, outgoing);
  else void servePage(incoming, outgoing);
});

for (const signal of ["SIGINT", "SIGTERM"]) {
  process.once(signal, () =>
    Promise.all(servers.map((each) => each.stop("SIGKILL"))).then(() => process.exit()),
  );
}
await once(front.listen(Number(flags.port), "127.0.0.1"), "listening");
await Promise.all(servers.map((server) => server.start()));
const store = process.env.DATABASE_URL ? "Postgres" : "SQLite";
console.log(`The auction is open, on ${store}: http://127.0.0.1:${(front.address() as AddressInfo).port}/`);
