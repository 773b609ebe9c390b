import { printable, quote } from "../common/text.js";
import { setDeadline } from "../common/waiting.js";
import type { Dispatcher } from "./dispatcher.js";
import type { Inbox } from "./inbox.js";

const LOOK_AFTER_MS = 2500;

function finishedBy({ handled, failed }: Inbox): number {
  return handled + failed;
}

/**
 * Warns of a long wait for room at `uri` while one of this env's own inboxes is crowded and stands still.
 * Nobody can see who awaits a promise, but that endpoint is the likely one. Returns the way to stop watching.
 */
export function watchWaitForRoom(dispatcher: Dispatcher, uri: string): () => void {
  let cancel: () => void;
  const look = (earlier: ReadonlyMap<Inbox, number>): void => {
    const crowded = dispatcher.inboxes.filter(({ backlog }) => backlog.isCrowded);
    const stuck = crowded.filter(
      (inbox) => earlier.get(inbox) === finishedBy(inbox) && inbox.ref.uri !== uri,
    );
    if (stuck.length === 0) {
      const counts = new Map(crowded.map((inbox) => [inbox, finishedBy(inbox)]));
      cancel = setDeadline(LOOK_AFTER_MS, () => look(counts));
      return;
    }
    const names = stuck.slice(0, 3).map(({ ref }) => quote(ref.name));
    dispatcher.events.warning(
      `A wait for room at ${printable(uri)} goes on, while ${names.join(" and ")} here has a full inbox and finishes nothing. If each waits for room in the other's inbox, it is a deadlock: give drained() a timeoutMs, or return detached(promise)`,
    );
  };
  cancel = setDeadline(LOOK_AFTER_MS, () => look(new Map()));
  return () => cancel();
}
