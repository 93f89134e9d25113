import { expect, onTestFinished } from "vitest";
import { connect } from "../../src/client/index.ts";
import { waitUntil } from "./processes/wait-until.ts";

/** Continuously writes new keys with the client library, and records which writes were acknowledged. */
export async function startWriter(
  endpoints: string[],
  { concurrency = 4, valueBytes = 16, timeoutMs = 60_000 } = {},
) {
  const meta = await connect({ endpoints, timeoutMs });
  const getExpectedValue = (key: string) => key.padEnd(valueBytes, ".");
  const acknowledgedKeys: string[] = [];
  const failures: unknown[] = [];
  let nextKeyIndex = 0;
  let isStopping = false;

  const loops = Array.from({ length: concurrency }, async () => {
    while (!isStopping && failures.length === 0) {
      const key = `written/${nextKeyIndex++}`;
      await meta.put(key, getExpectedValue(key)).then(
        () => acknowledgedKeys.push(key),
        (error) => failures.push(error),
      );
    }
  });
  async function stop() {
    isStopping = true;
    await Promise.all(loops);
  }
  onTestFinished(async () => {
    await Promise.all([stop(), meta.close()]);
  });

  return {
    failures,
    stop,
    /** Waits until `count` more writes are acknowledged. */
    async waitForProgress(count = 20) {
      const targetCount = acknowledgedKeys.length + count;
      await waitUntil(
        `${count} more writes`,
        () => acknowledgedKeys.length >= targetCount || failures.length > 0,
      );
      expect(failures).toEqual([]);
    },
    /** Stops writing, and checks that every acknowledged write can be read at `readEndpoints`. */
    async expectNothingLost(readEndpoints = endpoints) {
      await stop();
      const reader = await connect({ endpoints: readEndpoints, timeoutMs: 60_000 });
      const stored = new Map<string, string>();
      try {
        for await (const { key, value } of reader.list("written/")) stored.set(key, value.toString());
      } finally {
        await reader.close();
      }
      expect(acknowledgedKeys.length).toBeGreaterThan(0);
      expect(acknowledgedKeys.filter((key) => stored.get(key) !== getExpectedValue(key))).toEqual([]);
    },
  };
}
