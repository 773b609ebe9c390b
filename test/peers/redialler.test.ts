import { expect, onTestFinished, test, vi } from "vitest";
import { Redialler } from "../../src/peers/redialler.js";

// The pause runs in real time, so only this puts it on the fake clock.
vi.mock("../../src/common/event-loop.js", () => ({
  setRealTimeout: (action, ms) => setTimeout(action, ms),
  clearRealTimeout: (timer) => clearTimeout(timer),
}));

test("calls that keep coming for a peer that is down share a dial every 20 ms", async () => {
  vi.useFakeTimers({ toFake: ["setTimeout", "clearTimeout", "hrtime"] });
  onTestFinished(() => void vi.useRealTimers());
  const dial = vi.fn(() => Promise.reject(new Error("down")));
  const redialler = new Redialler(dial, () => false, 5000);
  for (let ms = 0; ms < 100; ms++) {
    redialler.start(true);
    await vi.advanceTimersByTimeAsync(1);
  }
  expect(dial).toHaveBeenCalledTimes(6);
});
