import { defineEndpoint, follow, type LogEntry, methods } from "flintwire";
import { type Durable, joinCluster, type KeyedRef, memoryStore, type Stored } from "flintwire/cluster";
import { env, is } from "./support.js";

type Bid = { user: string; cents: number };
type Lot = { endsAt: Date; top?: Bid; tags: string[] };
type Json = string | number | null | Json[] | { [field: string]: Json };

function auction(_id: string, { storage }: Durable) {
  const lot = storage.value<Lot>("lot");
  const bids = storage.map<Bid>("bids");
  const events = storage.log<{ kind: "bid"; bid: Bid } | { kind: "closed"; winner: Bid | undefined }>(
    "events",
  );
  return defineEndpoint({
    receiveAndReply: {
      bid({ bid }: { bid: Bid }) {
        const now = lot.get();
        if (!now || now.endsAt <= new Date()) throw new Error("Not open");
        lot.set({ ...now, top: bid });
        return events.append({ kind: "bid", bid });
      },
      top: () => lot.get()?.top?.cents,
      bidOf: async ({ user }: { user: string }) => (await bids.get(user))?.cents,
      watch: ({ after }: { after?: number }) => events.follow(after),
    },
    receive: { close: () => events.append({ kind: "closed", winner: lot.get()?.top }) },
  });
}
type Auction = ReturnType<typeof auction>;

const cluster = await joinCluster(env, { name: "shop", store: memoryStore() });
is<KeyedRef<Auction>>()(await cluster.setupDurableEndpoint("auction", auction, { pipelined: true }));
const ref = cluster.keyedRef<Auction>("auction").forKey("lot-7");
is<number>()(await ref.ask({ type: "bid", bid: { user: "ada", cents: 5 } }, { idempotencyKey: "ada/1" }));
is<number | undefined>()(await methods(ref).top());
is<number | undefined>()(await methods(ref).bidOf({ user: "ada" }, { idempotencyKey: "ada/2" }));
for await (const { value } of follow(ref, { type: "watch" })) {
  if (value.kind === "bid") is<number>()(value.bid.cents);
}

await cluster.setupDurableEndpoint("types", async (_key, { storage, epoch }) => {
  is<bigint>()(epoch);
  is<unknown>()(storage.value("untyped").get());
  is<Date | undefined>()(storage.getAlarm("close"));
  is<[key: string, value: number][]>()(await storage.map<number>("counts").list({ prefix: "a", limit: 1 }));
  is<LogEntry<string>[]>()(await storage.log<string>("lines", { keep: 10 }).read({ after: 1 }));
  is<ReadonlyMap<string, readonly [number, Date]> | undefined>()(
    storage.value<Map<string, [number, Date]>>("m").get(),
  );
  const json = storage.value<Json>("json");
  json.set(json.get() ?? { a: [1] });

  const lot = storage.value<Lot>("lot");
  const read = lot.get() as Stored<Lot>;
  lot.set(read);
  lot.set({ ...read, tags: [...read.tags, "new"] });
  // @ts-expect-error A read is a copy, so this would store nothing.
  read.endsAt = new Date();
  // @ts-expect-error The copy is read-only at every depth.
  read.tags.push("new");
  // @ts-expect-error A field is missing.
  lot.set({ tags: [] });
  // @ts-expect-error A map's key is text.
  storage.map<number>("counts").set(1, 1);
  // @ts-expect-error An alarm's time is a Date or a number.
  storage.setAlarm("close", "tomorrow", { type: "close" });
  return defineEndpoint({});
});

// @ts-expect-error The factory must give an endpoint.
void cluster.setupDurableEndpoint("auction", () => "auction");
