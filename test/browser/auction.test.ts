import { afterAll, beforeAll, expect, onTestFinished, test, vi } from "vitest";
import { startPostgres } from "../postgres/support/postgres.js";
import { startAuction } from "../support/auction.js";
import { launchChromium } from "./chromium.js";

/** Time for a kill and a rolling restart on a slow machine. */
const OPEN_SECONDS = 60;
/** An alarm is milliseconds late. This only tells a lot that closed by itself from one that a later event closed. */
const LATEST_CLOSE_MS = 3000;

const eventually = (check) => vi.waitFor(check, { timeout: 90_000, interval: 100 });

let browser: Awaited<ReturnType<typeof launchChromium>>;
beforeAll(async () => {
  browser = await launchChromium();
});
afterAll(() => browser?.close());

/** Tabs of one window, which share its six connections. An error in a page fails the test. */
async function openTabs(url, count, options = {}) {
  const context = await browser.newContext(options);
  const errors = [];
  context.on("weberror", (error) => errors.push(error.error()));
  onTestFinished(async () => {
    await context.close();
    expect(errors).toEqual([]);
  });
  const open = async () => {
    const page = await context.newPage();
    await page.goto(url);
    await page.getByText("Live", { exact: true }).waitFor();
    return page;
  };
  return Promise.all(Array.from({ length: count }, open));
}

/** The history's rows, oldest first. */
const historyOf = (page) =>
  page.$$eval("#history li", (rows) =>
    rows.map((row) => [...row.children].map((cell) => cell.textContent)).reverse(),
  );

async function bid(page, bidder, dollars) {
  await page.getByLabel("Your name").fill(bidder);
  await page.getByLabel("Your bid").fill(`${dollars}`);
  await page.getByRole("button", { name: "Place bid" }).click();
  return page.locator("#outcome.accepted, #outcome.refused").textContent();
}

async function postgresUrl() {
  const server = await startPostgres();
  onTestFinished(() => server.stop());
  return server.url;
}

test.each([
  ["SQLite", () => ""],
  ["Postgres", postgresUrl],
])(
  "on %s, two tabs bid through a kill and a rolling restart, and the lot closes on time",
  async (store, databaseUrl) => {
    const { line, url, get } = await startAuction(OPEN_SECONDS, await databaseUrl());
    expect(line).toContain(store);
    const tabs = await openTabs(url, 2);
    const placed = [];
    async function bothBid() {
      for (const [index, tab] of tabs.entries()) {
        const [bidder, dollars] = [`Tab ${index + 1}`, placed.length + 1];
        expect(await bid(tab, bidder, dollars)).toBe(`Your bid of $${dollars} is in.`);
        placed.push([`${dollars}`, bidder, `$${dollars}`]);
      }
    }
    /** Presses a button, bids until its work is over, and gives the processes that it replaced. */
    async function bidThrough(tab, name) {
      const before = await get("processes");
      const [response] = await Promise.all([
        tab.waitForResponse(/kill$|roll$/),
        tab.getByRole("button", { name }).click(),
      ]);
      expect(response.status()).toBe(202);
      do await bothBid();
      while ((await get("processes")).isBusy);
      const { servers } = await get("processes");
      const replaced = servers.filter(
        ({ pid, state }, at) => state === "up" && pid !== before.servers[at].pid,
      );
      return replaced.map((server) => server.name);
    }

    await bothBid();
    const { owner, closesAt } = await eventually(async () => {
      const [lot] = await get("lots");
      expect(await tabs[0].locator(".owner").first().textContent()).toBe(`On process ${lot.owner}`);
      return lot;
    });
    expect(await bidThrough(tabs[0], `Kill this lot's owner, ${owner}`)).toEqual([owner]);
    expect(await bidThrough(tabs[1], "Restart all three")).toEqual(["A", "B", "C"]);
    await bothBid();

    const history = [...placed, [`${placed.length + 1}`, "Sold to Tab 2", `$${placed.length}`]];
    for (const tab of tabs) {
      await tab.locator("#history .closed").waitFor({ timeout: 2 * OPEN_SECONDS * 1000 });
      expect(await historyOf(tab)).toEqual(history);
    }
    const closed = await tabs[0].evaluate(
      () =>
        new Promise((resolve) => {
          new EventSource("/lots/sextant/events").onmessage = ({ data }) =>
            JSON.parse(data).at && resolve(JSON.parse(data));
        }),
    );
    expect(Date.parse(closed.at)).toBeGreaterThanOrEqual(closesAt);
    expect(Date.parse(closed.at) - closesAt).toBeLessThan(LATEST_CLOSE_MS);
    await tabs[1].reload();
    await eventually(async () => expect(await historyOf(tabs[1])).toEqual(history));
  },
);

test("on a phone's width, with only a keyboard, a bidder's name stays text", async () => {
  const { url } = await startAuction(600);
  const [page] = await openTabs(url, 1, { viewport: { width: 320, height: 640 } });
  const name = "<img/src=x/onerror=alert(1)><b>WWWWWWWWW";
  for (const key of ["Tab", "ArrowDown", "Tab"]) await page.keyboard.press(key);
  expect(await page.locator("#title").textContent()).toBe("Celestial globe");
  await page.keyboard.type(name);
  await page.keyboard.press("Enter");
  await eventually(async () => expect(await historyOf(page)).toEqual([["1", name, "$10"]]));
  expect(await page.locator("main img, main b").count()).toBe(0);
  expect(await page.evaluate(() => document.documentElement.scrollWidth)).toBe(320);
  expect(await bid(page, "Late", 10)).toBe("Someone has already bid that much.");
});

test("a bid that arrives leaves alone the amount that a bidder is about to type over", async () => {
  const { url } = await startAuction(600);
  const [slow, quick, idle] = await openTabs(url, 3);
  const amountIn = (page) => page.getByLabel("Your bid");
  await amountIn(slow).selectText();
  await bid(quick, "Quick", 4);
  for (const page of [slow, idle]) await page.locator("#history li").waitFor();
  await slow.keyboard.type("5");
  expect([await amountIn(slow).inputValue(), await amountIn(idle).inputValue()]).toEqual(["5", "14"]);
});
