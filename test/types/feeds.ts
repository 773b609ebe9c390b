import { defineEndpoint, follow, type GroupRef, type LogEntry, type Ref, sseResponse } from "flintwire";
import type { KeyedRef } from "flintwire/cluster";
import { is } from "./support.js";

interface Line {
  text: string;
  at: Date;
}
declare function entries<T>(after?: number): AsyncIterable<LogEntry<T>>;

const room = defineEndpoint({
  receiveAndReply: {
    watch: ({ after }: { after?: number }) => entries<Line>(after),
    async *counts({ after = 0 }: { topic: string; after?: number }) {
      yield { position: after + 1, value: 7 };
    },
    fromTheStart: () => entries<Line>(),
    say: (_: { text: string; after?: number }) => 1,
  },
});
const single = defineEndpoint({ receiveAndReply: ({ after }: { after?: number }) => entries<string>(after) });

declare const ref: Ref<typeof room>;
declare const group: GroupRef<typeof room>;
declare const rooms: KeyedRef<typeof room>;
declare const plain: Ref<typeof single>;
declare const untyped: Ref;
declare const request: Request;

type Lines = AsyncIterableIterator<LogEntry<{ text: string; at: Date }>>;
is<Lines>()(follow(ref, { type: "watch" }));
is<Lines>()(follow(group, { type: "watch" }, { after: 3 }));
is<Lines>()(follow(rooms.forKey("lobby"), { type: "watch" }, { signal: AbortSignal.abort() }));
is<AsyncIterableIterator<LogEntry<number>>>()(follow(ref, { type: "counts", topic: "tea" }));
is<AsyncIterableIterator<LogEntry<string>>>()(follow(plain, {}));
is<AsyncIterableIterator<LogEntry>>()(follow(untyped, { type: "anything", with: 1 }));
is<Response>()(
  await sseResponse(request, rooms.forKey("lobby"), { type: "watch", after: 3 }, { metadata: {} }),
);

// @ts-expect-error An unknown type.
follow(ref, { type: "wotch" });
// @ts-expect-error Its reply is no feed.
follow(ref, { type: "say", text: "hello" });
// @ts-expect-error It takes no position, so it could not resume.
follow(ref, { type: "fromTheStart" });
// @ts-expect-error A field is missing.
follow(ref, { type: "counts" });
// @ts-expect-error A field that the handler does not have.
follow(ref, { type: "watch", topic: "tea" });
// @ts-expect-error All the keys are not one feed.
follow(rooms, { type: "watch" });
// @ts-expect-error Its reply is no feed.
sseResponse(request, ref, { type: "say", text: "hello" });
