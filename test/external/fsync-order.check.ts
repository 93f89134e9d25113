import { expect, test } from "vitest";
import { createEmptyCluster } from "../support/cluster.ts";
import { readSystemCalls, createStracePrefix } from "./strace.ts";

/** Long enough that an acknowledgement which did not wait would overtake the sync. */
const SLOW_SYNCS = "--inject=fdatasync:delay_enter=50ms";
const LOG_FILE = /\/v1\/log\/\d+\.log$/;

const writesText = ({ strings }, text) => Buffer.concat(strings).includes(text);

/** Returns the end time of the first fdatasync that started after `value` was written to the log file. */
function getDurableTime(calls, value) {
  const write = calls.find((call) => LOG_FILE.test(call.file) && writesText(call, value));
  const isCoveringSync = ({ name, file, startSeconds }) =>
    name === "fdatasync" && file === write.file && startSeconds >= write.endSeconds;
  return (write && calls.find(isCoveringSync))?.endSeconds ?? Infinity;
}

test.each([
  ["a single node has", [1], [1]],
  ["a quorum has, when the followers' disks are slow,", [1, 2, 3], [2, 3]],
])("a write is acknowledged only after %s synced it", async (_, ids, slowIds) => {
  const cluster = createEmptyCluster();
  const nodes = await cluster.createAll(ids);
  for (const node of nodes)
    node.start([], {
      prefix: createStracePrefix(node.directory, ...(slowIds.includes(node.id) ? [SLOW_SYNCS] : [])),
    });
  await cluster.waitUntilReady();
  await cluster.waitForVoters(ids);
  const values = Array.from({ length: 20 }, (_, n) => `traced value ${n}.`);
  for (const value of values) await nodes[0].put("key", value);
  await Promise.all(nodes.map((node) => node.stop()));

  const traces = nodes.map(({ directory }) => readSystemCalls(directory));
  const responses = traces[0].filter((call) => writesText(call, "HTTP/1.1 200")).slice(-values.length);
  expect(responses).toHaveLength(values.length);
  for (const [n, value] of values.entries()) {
    const syncedTraces = traces.filter((calls) => getDurableTime(calls, value) <= responses[n].startSeconds);
    expect(syncedTraces.length, value).toBeGreaterThan(ids.length / 2);
  }
});
