import { setImmediate as nextTurn } from "node:timers/promises";
import { detached } from "flintwire";
import { Event } from "./journal.js";
import { answerTo, ENDPOINTS, Link, Task } from "./plan.js";
import { consume, produce } from "./streams.js";

/** Numbers each Peer, with no number used by two lives. */
export function peerNumbering(life) {
  const numbers = new WeakMap();
  let last = life * 2 ** 16;
  return (peer) => numbers.get(peer) ?? numbers.set(peer, ++last).get(peer);
}

/** Sets up the receiving side of a member, and returns the refs. */
export function setUpEndpoints({ env, journal, numberOf, fail }, onHandled, onJoin) {
  const perform = (message) => {
    switch (message.task) {
      case Task.throw:
        throw new Error(answerTo(message));
      case Task.replyLater:
        return detached(nextTurn(answerTo(message)));
      case Task.download:
        return produce(message);
      case Task.upload:
        return detached(consume(message.stream, message, journal).then(() => answerTo(message), fail));
      default:
        return answerTo(message);
    }
  };

  const setUp = (name, run) => {
    const endpoint = ENDPOINTS.indexOf(name);
    const Numbered = (message, { sender }) => {
      const link = message.link === Link.samePeer ? numberOf(sender) : message.link;
      journal.add(Event.handled, message.life, message.number, endpoint, link);
      onHandled();
      return run(message);
    };
    return env.setupEndpoint(name, { receive: { Numbered, Join: onJoin }, receiveAndReply: { Numbered } });
  };

  return {
    quick: setUp("quick", perform),
    slow: setUp("slow", async (message) => {
      if (message.number % 16 === 0) await nextTurn();
      return perform(message);
    }),
  };
}
