import { expect, onTestFinished, test, vi } from "vitest";
import { openClient } from "../support/client.ts";
import { startCluster, waitUntil } from "../support/cluster.ts";

const HOUR_MS = 3_600_000;

test("a TTL is a duration, independent of the client's clock offset", async () => {
  const meta = await openClient((await startCluster(1)).endpoints);
  const nowMs = Date.now();
  onTestFinished(() => void vi.useRealTimers());

  vi.setSystemTime(nowMs - 24 * HOUR_MS);
  await meta.put("long-ttl", "v", { ttlMs: HOUR_MS });
  vi.setSystemTime(nowMs + 24 * HOUR_MS);
  await meta.put("short-ttl", "v", { ttlMs: 50 });
  vi.useRealTimers();

  await waitUntil("short-ttl to expire", async () => (await meta.get("short-ttl")) === undefined);
  expect(await meta.get("long-ttl")).toBeDefined();
});
