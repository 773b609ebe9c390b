import { defineEndpoint, validated } from "flintwire";
import type { Durable } from "flintwire/cluster";
import { z } from "zod";

const Bid = z.object({ bidder: z.string().trim().min(1).max(40), cents: z.int().positive().max(1e11) });
type Bid = z.infer<typeof Bid>;
type LotEvent = { kind: "bid"; bid: Bid } | { kind: "closed"; winner: Bid | undefined; at: Date };

/** One lot of the sale. Whichever process owns it runs these handlers, one at a time. */
export function lot(closesAt: Date, owner: string, { storage }: Durable) {
  const state = storage.value<{ top?: Bid; isClosed?: true }>("state");
  const events = storage.log<LotEvent>("events");
  return defineEndpoint({
    onStart() {
      if (state.get()) return;
      state.set({});
      storage.setAlarm("close", closesAt, { type: "close" });
    },
    receiveAndReply: {
      bid: validated(z.object({ bid: Bid }), ({ bid }) => {
        const { top, isClosed } = state.get() ?? {};
        if (isClosed || closesAt <= new Date()) return { refusal: "This lot has closed." };
        if (top && bid.cents <= top.cents) return { refusal: "Someone has already bid that much." };
        state.set({ top: bid });
        return { position: events.append({ kind: "bid", bid }) };
      }),
      summary: () => ({ ...state.get(), owner }),
      watch: ({ after }: { after?: number }) => events.follow(after),
    },
    receive: {
      close() {
        state.set({ ...state.get(), isClosed: true });
        events.append({ kind: "closed", winner: state.get()?.top, at: new Date() });
      },
    },
  });
}
