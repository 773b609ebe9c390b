import { sseResponse } from "flintwire";
import { expect, onTestFinished, test } from "vitest";
import { arrayFeed, httpServer } from "../feeds/support.js";
import { createEnv } from "../support/envs.js";
import { launchChromium } from "./chromium.js";

test("a browser gets each entry once and unchanged, whatever text it holds, while its server's env is replaced", async () => {
  const texts = ["a\n\ndata: b\n\n", "\r\nid: 99\revent: other\r\r", ": \u2028\0\ufeff\ud800 😀"];
  const feed = arrayFeed(texts[0]);
  const { uri } = (await createEnv({ port: 0 })).setupEndpoint("it", feed.endpoint);
  let env = await createEnv();
  const statuses = [];
  const { url } = await httpServer(async (request) => {
    if (!request.url.endsWith("/events"))
      return new Response("<title>Feed</title>", { headers: { "content-type": "text/html" } });
    const response = await sseResponse(request, env.endpointRef(uri), { type: "watch" });
    // The first reconnection finds the env that has shut down.
    if (statuses.push(response.status) === 2) env = await createEnv();
    return response;
  });
  const browser = await launchChromium();
  onTestFinished(() => browser.close());
  const page = await browser.newPage();
  await page.goto(url);
  await page.evaluate(() => {
    window.got = [];
    new EventSource("/events").onmessage = ({ lastEventId, data }) => window.got.push([lastEventId, data]);
  });
  await page.waitForFunction(() => window.got.length === 1);
  await env.shutdown();
  feed.append(...texts.slice(1));
  await page.waitForFunction(() => window.got.length >= 3);
  const got = await page.evaluate(() => window.got);
  expect(got.map(([id, data]) => [id, JSON.parse(data)])).toEqual(
    texts.map((text, at) => [`${at + 1}`, text]),
  );
  expect([statuses, feed.asks.items]).toEqual([
    [200, 200, 200],
    [undefined, 1],
  ]);
});
