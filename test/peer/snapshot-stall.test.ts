import { expect, onTestFinished, test, vi } from "vitest";
import type { PeerStream } from "../../src/peer/peer-stream.ts";
import { sendSnapshot, SNAPSHOT_STALL_TIMEOUT_MS } from "../../src/peer/snapshot-transfer.ts";

test("a transfer times out when it makes no progress, regardless of its total duration", async () => {
  vi.useFakeTimers();
  onTestFinished(() => void vi.useRealTimers());
  const chunks = (async function* () {
    for (;;) yield Buffer.alloc(1);
  })();
  let [sentCount, isProgressing] = [0, true];
  const writeBytes = (_: Buffer, done: () => void) =>
    isProgressing && setTimeout(done, SNAPSHOT_STALL_TIMEOUT_MS - 1);
  const transferOptions = { signal: new AbortController().signal, onBytes: () => sentCount++ };
  let failure: unknown;
  sendSnapshot({ writeBytes } as unknown as PeerStream, chunks, transferOptions).catch(
    (error) => (failure = error),
  );

  await vi.advanceTimersByTimeAsync(10 * SNAPSHOT_STALL_TIMEOUT_MS);
  expect([sentCount, failure]).toEqual([10, undefined]);

  isProgressing = false;
  await vi.advanceTimersByTimeAsync(2 * SNAPSHOT_STALL_TIMEOUT_MS);
  expect(`${failure}`).toContain("timed out after");
});
