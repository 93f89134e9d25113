import type { MetaNode } from "../../../src/node/node.ts";
import type { WatchEvent } from "../../../src/node/watches/event-history.ts";
import { keyFromText, getPrefixRange } from "../../../src/protocol/key.ts";
import type { AppliedEntry } from "../checks/reference-state.ts";
import { Violation } from "../checks/violation.ts";
import type { FakeProcess } from "../fakes/fake-process.ts";
import { captureOutcome } from "./client.ts";
import type { Workload } from "./workload.ts";

const RANGE = getPrefixRange(keyFromText("data/"));

const formatEvent = ({ key, current }: WatchEvent) => `${key}=${current?.seq ?? "deleted"}`;
const encodeEvents = (changes: readonly WatchEvent[]) =>
  changes.map((change) => Buffer.from(formatEvent(change)));

/**
 * Watches on one random member after another, resuming at the last index seen, and compares the events with the log.
 */
export async function runWatcher(workload: Workload): Promise<void> {
  const { checks, simulation } = workload.cluster;
  let afterIndex = 0;
  while (workload.isRunning) {
    await workload.waitThinkTime();
    const machine = workload.pickMachine();
    const durationMs = simulation.random.logUniform(100, 3000);
    const response = machine.sendRequest(
      (node, process) => collectEvents(node, process, afterIndex, durationMs),
      durationMs + 500,
    );
    const { value: received } = await captureOutcome(response);
    if (!received) continue;
    const expected: string[] = [];
    let appliedEntry: AppliedEntry | undefined = checks.reference.getAppliedEntry(received.applied);
    for (
      ;
      appliedEntry && appliedEntry.entry.index > received.afterIndex;
      appliedEntry = appliedEntry.previous
    ) {
      if (appliedEntry.entry.index > received.through) continue;
      expected.unshift(
        ...appliedEntry.changes.filter(({ key }) => key.startsWith(RANGE.start)).map(formatEvent),
      );
    }
    if (expected.join() !== received.events.join()) {
      throw new Violation(
        "WatchBroken",
        `${machine.name} delivered [${received.events}], expected [${expected}]`,
      );
    }
    simulation.countEvent(received.afterIndex === afterIndex ? "watches resumed" : "watches restarted");
    afterIndex = received.through;
  }
}

async function collectEvents(
  node: MetaNode,
  process: FakeProcess,
  requestedAfterIndex: number,
  durationMs: number,
) {
  const hub = node.watches;
  if (hub.index === 0 || hub.index < requestedAfterIndex) return undefined;
  const replayedEntries = hub.replay(requestedAfterIndex, RANGE, Infinity);
  const received = {
    afterIndex: replayedEntries ? requestedAfterIndex : hub.index,
    through: hub.index,
    events: replayedEntries?.events.map(formatEvent) ?? [],
    applied: node.getStatus().applied,
  };
  const completion = Promise.withResolvers<void>();
  let hasEnded = false;
  const watch = hub.watch({
    range: RANGE,
    owner: { user: "", address: "watcher" },
    encode: encodeEvents,
    onReady: () => {
      for (let message = watch.take(); message; message = watch.take()) received.events.push(`${message}`);
      received.through = hub.index;
      received.applied = node.getStatus().applied;
    },
    onEnd: () => {
      hasEnded = true;
      completion.resolve();
    },
  });
  process.schedule(durationMs, completion.resolve);
  await completion.promise;
  watch.close();
  // If the watch stayed open, it also covers the later entries that produced no event.
  return hasEnded ? received : { ...received, through: hub.index, applied: node.getStatus().applied };
}
