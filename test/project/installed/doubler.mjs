import { isMainThread } from "node:worker_threads";
import { defineEndpoint } from "flintwire";

export default () =>
  defineEndpoint({ receiveAndReply: (n) => `${2 * n} on ${isMainThread ? "the main" : "a"} thread` });
