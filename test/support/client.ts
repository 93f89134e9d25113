import { onTestFinished } from "vitest";
import { connect, type ConnectOptions, type Watch, type WatchEvent } from "../../src/client/index.ts";
import { waitUntil } from "./processes/wait-until.ts";

/** The client is closed when the test ends. The long `timeoutMs` only aborts calls that would hang. */
export async function openClient(endpoints: string[], options: Partial<ConnectOptions> = {}) {
  const meta = await connect({ endpoints, timeoutMs: 60_000, ...options });
  onTestFinished(() => meta.close());
  return meta;
}

/** Consumes `watch` in the background, appending to `events` and applying each event to `records`. */
export function collectWatchEvents(watch: Watch) {
  const collector = {
    events: [] as WatchEvent[],
    records: new Map<string, string>(),
    /** Called whenever `records` is a consistent snapshot of the watched range. */
    onConsistent: () => {},
    error: undefined as unknown,
    async waitForCondition(description: string, condition: () => boolean) {
      await waitUntil(description, () => collector.error !== undefined || condition());
      if (collector.error !== undefined) throw collector.error;
    },
    waitForValue: (key: string, value: string) =>
      collector.waitForCondition(`${key} to be ${value}`, () => collector.records.get(key) === value),
  };
  const consumeEvents = async () => {
    for await (const event of watch) {
      collector.events.push(event);
      if (event.type === "resync") collector.records.clear();
      else if (event.type === "put") collector.records.set(event.key, event.value.toString());
      else collector.records.delete(event.key);
      if (event.position) collector.onConsistent();
    }
  };
  consumeEvents().catch((error) => (collector.error = error));
  return collector;
}

export const times = <T>(count: number, createItem: (index: number) => T): T[] =>
  Array.from({ length: count }, (_, index) => createItem(index));

/** Calls `step` repeatedly in `loopCount` concurrent loops until `stop`, which rethrows the first error. */
export function startCallLoops(loopCount: number, step: (loopIndex: number) => Promise<unknown>) {
  let isStopping = false;
  let stepCount = 0;
  const errors: unknown[] = [];
  const loops = times(loopCount, async (loopIndex) => {
    try {
      for (; !isStopping; stepCount++) await step(loopIndex);
    } catch (error) {
      errors.push(error);
    }
  });
  onTestFinished(() => void (isStopping = true));
  return {
    /** Waits until `count` more steps have completed. */
    async waitForProgress(count: number) {
      const targetCount = stepCount + count;
      await waitUntil(`${count} more steps`, () => stepCount >= targetCount || errors.length > 0);
      if (errors.length > 0) throw errors[0];
    },
    /** Returns the number of steps. */
    async stop() {
      isStopping = true;
      await Promise.all(loops);
      if (errors.length > 0) throw errors[0];
      return stepCount;
    },
  };
}
