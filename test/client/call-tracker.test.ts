import { expect, onTestFinished, test, vi } from "vitest";
import { PendingCall, CallTracker } from "../../src/client/requests/call-tracker.ts";
import { MetaError } from "../../src/common/errors.ts";

test("a call that is opened while another times out keeps its own deadline", () => {
  vi.useFakeTimers();
  onTestFinished(() => void vi.useRealTimers());
  const startTimer = (delayMs, callback) => {
    const timer = setTimeout(callback, delayMs);
    return () => clearTimeout(timer);
  };
  const clock = { monotonicMs: () => Date.now(), setTimeout: startTimer, setImmediate: queueMicrotask };
  const calls = new CallTracker(clock, 100, () => new MetaError("UNAVAILABLE", "too late"));
  let timeoutCount = 0;
  class ReopeningCall extends PendingCall {
    onAborted() {
      if (++timeoutCount === 1) calls.open(new ReopeningCall(), undefined);
    }
  }

  calls.open(new ReopeningCall(), undefined);
  vi.advanceTimersByTime(200);

  expect(timeoutCount).toBe(2);
});
