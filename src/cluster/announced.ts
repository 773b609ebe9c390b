import { formatAddress } from "../common/address.js";
import { Waiters } from "../common/waiting.js";
import type { MemberList, MemberSource } from "../index.js";
import { folders } from "./format.js";
import type { View } from "./view.js";

/** The addresses at which `endpoint` is announced: now, and after each change, until its group closes. */
export function announced(view: View, endpoint: string, ended: () => void): MemberSource {
  // Remove duplicates: a process that was killed and restarted is listed twice until its old lease ends.
  const list = (folder: string): MemberList => [
    ...new Set(view.membersIn(folder).flatMap(({ address }) => (address ? formatAddress(address) : []))),
  ];
  return {
    // The iterator is written by hand, since a generator's `return` would wait for the next change.
    [Symbol.asyncIterator](): AsyncIterator<MemberList> {
      // The folder is worked out only here, so that the group has checked the endpoint's name first.
      const folder = folders.group(endpoint);
      const changed = new Waiters();
      let isStale = true;
      let isDone = false;
      const end = (): IteratorReturnResult<undefined> => {
        isDone = true;
        stopListening();
        ended();
        changed.wake();
        return { done: true, value: undefined };
      };
      const stopListening = view.listen((keys) => {
        isStale ||= [...keys].some((key) => key.startsWith(folder));
        changed.wake();
      });
      return {
        async next(): Promise<IteratorResult<MemberList>> {
          while (!isStale && !isDone) await changed.wait();
          isStale = false;
          return isDone ? end() : { done: false, value: list(folder) };
        },
        return: async () => end(),
      };
    },
  };
}
