import { readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { startAuction } from "../support/auction.js";

test("the auction's server logic is under 110 lines, with no SQL, retry, cursor or timer of its own", () => {
  const code = ["lot", "server", "store"]
    .map((name) => readFileSync(`examples/auction/${name}.ts`, "utf8"))
    .join("");
  expect(code.match(/\n/g).length).toBeLessThan(110);
  expect(code).not.toMatch(
    /SELECT|INSERT|UPDATE|setTimeout|setInterval|node:timers|\b(while|for) \(|last-event-id/,
  );
});

test("the auction starts with no set-up, counts a repeated bid once, refuses bad ones, and leaves no process", async () => {
  const { line, url, get, stop } = await startAuction(600);
  expect(line).toMatch(/on SQLite: http:\/\/127\.0\.0\.1:\d+\/$/);
  const bid = async (key, body, lot = "sextant") => {
    const request = {
      method: "POST",
      headers: { "idempotency-key": key, "content-type": "application/json" },
      body,
    };
    return (await fetch(`${url}lots/${lot}/bids`, request)).status;
  };
  const ada = (cents) => JSON.stringify({ bidder: "Ada", cents });
  expect([await bid("a", ada(500)), await bid("a", ada(500)), await bid("b", ada(500))]).toEqual([
    200, 200, 409,
  ]);
  expect([await bid("c", ada(-1)), await bid("d", "{"), await bid("e", ada(900), "constructor")]).toEqual([
    400, 400, 404,
  ]);
  expect(await bid("f", " ".repeat(2000))).toBe(413);
  for (const id of ["x", "2"])
    expect((await fetch(`${url}lots/sextant/events`, { headers: { "last-event-id": id } })).status).toBe(400);
  const fromElsewhere = { method: "POST", headers: { origin: "http://127.0.0.1:1" } };
  expect((await fetch(`${url}processes/A/kill`, fromElsewhere)).status).toBe(403);
  expect((await fetch(`${url}lots/sextant/bids`, { ...fromElsewhere, body: ada(900) })).status).toBe(403);

  const { servers } = await get("processes");
  expect(servers.map(({ state }) => state)).toEqual(["up", "up", "up"]);
  await stop();
  for (const { pid } of servers) expect(() => process.kill(pid, 0)).toThrow("ESRCH");
});
