import { expect, it, onTestFinished, vi } from "vitest";
import { systemClock } from "../../src/common/clock.js";
import { ReceiveCredit } from "../../src/flow/receive-credit.js";
import { MiB, range } from "../support/endpoints.js";

function creditWithFakeTimers() {
  vi.useFakeTimers();
  onTestFinished(() => void vi.useRealTimers());
  const records = vi.fn();
  const credit = new ReceiveCredit({ pay: records }, systemClock, { messages: 100, bytes: MiB });
  const ask = (endpoint, bytes = 10) => {
    const account = credit.charge(endpoint, bytes);
    credit.admitted(account, undefined, undefined, true);
    return account;
  };
  return { ask, records };
}

it("an account stays open while it is used, and then closes and leaves no timer", () => {
  const { ask, records } = creditWithFakeTimers();
  const account = ask("it");
  vi.advanceTimersByTime(1000);
  expect(records).toHaveBeenCalledTimes(1);
  expect(ask("it")).toBe(account);
  vi.advanceTimersByTime(2000);
  expect(records).toHaveBeenCalledTimes(2);
  expect(vi.getTimerCount()).toBe(0);
  expect(ask("it")).not.toBe(account);
});

it("an account that is paid at once is closed too", () => {
  const { ask, records } = creditWithFakeTimers();
  const account = ask("it", MiB);
  expect(records).toHaveBeenCalledTimes(1);
  vi.advanceTimersByTime(2000);
  expect(ask("it")).not.toBe(account);
});

it("accounts that were kept open count towards the 16,384 that a peer may have", () => {
  const { ask } = creditWithFakeTimers();
  const [first] = range(16_384).map((n) => ask(`name-${n}`));
  vi.advanceTimersByTime(1000);
  expect(ask("name-0")).toBe(first);
  ask("one more");
  expect(first.messages).toBe(0);
  expect(ask("name-0")).not.toBe(first);
});
