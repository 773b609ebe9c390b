// Text from a bidder reaches the page only through textContent.

const POLL_MS = 500;
const RETRY_MS = 300;
const RAISE_DOLLARS = 10;

const byId = (id) => document.getElementById(id);
const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
const money = new Intl.NumberFormat("en-US", {
  style: "currency",
  currency: "USD",
  trailingZeroDisplay: "stripIfInteger",
});
const dollars = (cents) => money.format(cents / 100);

/** By id: what the server last said of each lot, and its row in the list. */
const lots = new Map();
let chosen;
let feed;
let cluster = { isBusy: true, servers: [] };
let isBidding = false;
let hasTypedAmount = false;

function element(tag, className, text) {
  return Object.assign(document.createElement(tag), { className, textContent: text });
}

/** A button that is `disabled` would lose the keyboard's focus. */
function setEnabled(id, isEnabled) {
  byId(id).ariaDisabled = String(!isEnabled);
}

function isEnabled(id) {
  return byId(id).ariaDisabled !== "true";
}

function countdownOf({ closesAt, isClosed, top }) {
  if (isClosed) return top ? "Sold" : "Unsold";
  const seconds = Math.max(0, Math.ceil((closesAt - Date.now()) / 1000));
  return `${Math.floor(seconds / 60)}:${String(seconds % 60).padStart(2, "0")}`;
}

function render() {
  for (const lot of lots.values()) {
    const show = (part, text) => Object.assign(lot.row.querySelector(part), { textContent: text });
    show(".price", lot.top ? dollars(lot.top.cents) : "No bids");
    show(".owner", lot.owner ? `On process ${lot.owner}` : "Waiting for an owner…");
    show(".countdown", countdownOf(lot)).classList.toggle(
      "soon",
      !lot.isClosed && lot.closesAt - Date.now() < 30_000,
    );
  }
  byId("processes").replaceChildren(
    ...cluster.servers.map(({ name, state, pid }) => {
      const item = element("li", state, "");
      item.append(
        element("strong", "", name),
        element("span", "", state),
        element("small", "quiet", `pid ${pid}`),
      );
      return item;
    }),
  );
  setEnabled("roll", !cluster.isBusy);
  setEnabled("kill", !cluster.isBusy && Boolean(chosen?.owner));
  setEnabled("bid", !isBidding && !chosen?.isClosed);
  byId("kill").textContent = `Kill this lot's owner${chosen?.owner ? `, ${chosen.owner}` : ""}`;
}

/** The list and the feed both tell of bids, and either may be ahead. */
function learn(lot, { top, isClosed }) {
  if (top && top.cents > (lot.top?.cents ?? 0)) lot.top = top;
  lot.isClosed ||= isClosed;
}

/** A field with the focus is left alone: a new value would drop the selection, and typing would add digits to it. */
function suggestAmount() {
  const field = byId("amount");
  if (hasTypedAmount || field === document.activeElement) return;
  field.value = Math.floor((chosen.top?.cents ?? 0) / 100) + RAISE_DOLLARS;
}

/** Only the chosen lot has a feed, because a browser keeps just six connections to one address, over all its tabs. */
function choose(lot) {
  chosen = lot;
  lot.row.querySelector("input").checked = true;
  byId("lot").hidden = false;
  byId("title").textContent = lot.title;
  byId("detail").textContent = lot.detail;
  byId("outcome").textContent = "";
  byId("history").replaceChildren();
  hasTypedAmount = false;
  suggestAmount();
  feed?.close();
  // The browser reconnects by itself, and says which event it saw last.
  feed = new EventSource(`/lots/${lot.id}/events`);
  feed.onopen = () => showFeed("live", "Live");
  feed.onerror = () =>
    showFeed("", feed.readyState === EventSource.CLOSED ? "Reload the page" : "Reconnecting…");
  feed.onmessage = ({ data, lastEventId }) => showEvent(lot, JSON.parse(data), lastEventId);
  showFeed("", "Connecting…");
  render();
}

function showFeed(className, text) {
  Object.assign(byId("feed"), { className: `badge ${className}`, textContent: text });
}

function showEvent(lot, { kind, bid, winner }, position) {
  const shown = bid ?? winner;
  const who = kind === "bid" ? bid.bidder : winner ? `Sold to ${winner.bidder}` : "Closed without a bid";
  const item = element("li", kind, "");
  item.append(
    element("span", "position quiet", position),
    element("bdi", "who", who),
    element("span", "price", shown ? dollars(shown.cents) : ""),
  );
  byId("history").prepend(item);
  learn(lot, { top: bid, isClosed: kind === "closed" });
  suggestAmount();
  render();
}

function addLot({ id, title, detail, closesAt }) {
  const row = byId("lot-row").content.firstElementChild.cloneNode(true);
  const lot = { id, title, detail, closesAt, row };
  row.querySelector(".title").textContent = title;
  row.addEventListener("change", () => choose(lot));
  byId("lots").append(row);
  lots.set(id, lot);
  return lot;
}

function showLots(summaries) {
  for (const summary of summaries) {
    const lot = lots.get(summary.id) ?? addLot(summary);
    lot.owner = summary.owner;
    learn(lot, summary);
    if (!chosen) choose(lot);
  }
}

/** A bid that gets no answer is sent again under the same key, so it counts once. */
async function placeBid(lot, bid) {
  const headers = { "content-type": "application/json", "idempotency-key": crypto.randomUUID() };
  for (; ; await sleep(RETRY_MS)) {
    try {
      const response = await fetch(`/lots/${lot.id}/bids`, {
        method: "POST",
        headers,
        body: JSON.stringify(bid),
      });
      if (response.status < 500) return await response.json();
    } catch {
      // The process that had the request has died.
    }
  }
}

byId("amount").addEventListener("input", () => {
  hasTypedAmount = true;
});

byId("bidding").addEventListener("submit", async (event) => {
  event.preventDefault();
  if (!isEnabled("bid")) return;
  const bid = { bidder: byId("bidder").value, cents: byId("amount").valueAsNumber * 100 };
  const tell = (className, text) => Object.assign(byId("outcome"), { className, textContent: text });
  isBidding = true;
  hasTypedAmount = false;
  tell("quiet", "Placing your bid…");
  render();
  const { refusal } = await placeBid(chosen, bid);
  tell(refusal ? "refused" : "accepted", refusal ?? `Your bid of ${dollars(bid.cents)} is in.`);
  isBidding = false;
  suggestAmount();
  render();
});

for (const [id, path] of [
  ["kill", () => `/processes/${chosen.owner}/kill`],
  ["roll", () => "/processes/roll"],
]) {
  byId(id).addEventListener("click", () => {
    if (!isEnabled(id)) return;
    cluster.isBusy = true;
    render();
    void fetch(path(), { method: "POST" });
  });
}

async function poll(path, show) {
  for (; ; await sleep(POLL_MS)) {
    const answer = await fetch(path)
      .then((response) => (response.ok ? response.json() : undefined))
      .catch(() => undefined);
    if (answer) show(answer);
    render();
  }
}

void poll("/lots", showLots);
void poll("/processes", (answer) => {
  cluster = answer;
});
