import { describe } from "vitest";
import { alarmTests } from "./suite/alarms.js";
import { commitTests } from "./suite/commits.js";
import { idempotencyTests } from "./suite/idempotency.js";
import { logTests } from "./suite/logs.js";
import { storageTests } from "./suite/storage.js";

/** How durable endpoints behave on every store. `makeStore` is called in each test, whose envs share the store. */
export function durableSuite(makeStore) {
  describe("storage", () => storageTests(makeStore));
  describe("commits", () => commitTests(makeStore));
  describe("idempotency keys", () => idempotencyTests(makeStore));
  describe("alarms", () => alarmTests(makeStore));
  describe("logs", () => logTests(makeStore));
}
