import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { sseResponse } from "flintwire";
import { expect, onTestFinished, test, vi } from "vitest";
import { cachedTool } from "../../scripts/cached-tool.js";
import { arrayFeed, blocksOf, httpServer } from "../feeds/support.js";
import { connectedPair, mockServer } from "../support/envs.js";

/** An nginx with nothing set but its files and `proxy_pass`. Gives its URL. */
async function nginxBefore(upstream) {
  const program = cachedTool("debian", "nginx", "debian");
  const folder = mkdtempSync(join(tmpdir(), "flintwire-nginx-"));
  const { port, close } = await mockServer(() => {});
  await close();
  const scratch = ["client_body", "proxy", "fastcgi", "scgi", "uwsgi"].map(
    (name) => `${name}_temp_path ${name};`,
  );
  writeFileSync(
    join(folder, "nginx.conf"),
    `daemon off; master_process off; pid nginx.pid; events {}
    http { access_log off; ${scratch.join(" ")} server { listen 127.0.0.1:${port}; location / { proxy_pass ${upstream}; } } }`,
  );
  const nginx = spawn(program, ["-p", folder, "-c", "nginx.conf", "-e", "error.log"], { stdio: "inherit" });
  const exited = once(nginx, "exit");
  onTestFinished(async () => {
    nginx.kill("SIGKILL");
    await exited;
    rmSync(folder, { recursive: true });
  });
  const url = `http://127.0.0.1:${port}/`;
  await vi.waitFor(() => fetch(url), { timeout: 30_000 });
  return url;
}

test("behind a default nginx an event arrives at once, and a quiet feed is not cut", async () => {
  const feed = arrayFeed();
  const { ref } = await connectedPair(feed.endpoint);
  const server = await httpServer((request) => {
    if (request.url.endsWith("/events")) return sseResponse(request, ref, { type: "watch" });
    if (!request.url.endsWith("/silent")) return new Response("Up");
    const body = new ReadableStream({ start: (silent) => silent.enqueue(Buffer.from(":\n\n")) });
    return new Response(body, { headers: { "content-type": "text/event-stream" } });
  });
  const url = await nginxBefore(server.url);
  const events = blocksOf(await fetch(`${url}events`));
  expect(await events.next()).toMatch(/^retry/);
  feed.append("first");
  expect(await events.next()).toBe('id: 1\ndata: "first"');

  // A response with no heartbeats starts now. nginx cuts it after its minute, and the feed has been quiet for longer.
  await expect(fetch(`${url}silent`).then((response) => response.text())).rejects.toThrow();
  feed.append("second");
  let block = await events.next();
  expect(block).toBe(":");
  while (block === ":") block = await events.next();
  expect(block).toBe('id: 2\ndata: "second"');

  await events.cancel();
  await feed.stops.reach(1);
  expect(feed.asks.items).toHaveLength(1);
});
