// A program that performs every kind of write on the data directory in its first argument. Before each step it prints
// the state expected after that step, so each printed line also means that the previous step was acknowledged.
import { writeSync } from "node:fs";
import { openDataDirectory } from "../../src/storage/directory/data-directory.ts";
import { LOG_TUNING } from "../../src/storage/log/log-store.ts";
import { STATE_TUNING } from "../../src/storage/state/state-records.ts";

// LevelDB's minimum, so that a few writes start a new `.log` file.
for (const tuning of [LOG_TUNING, STATE_TUNING]) Object.assign(tuning, { writeBufferSize: 64 << 10 });
const PAYLOAD_BYTES = 40_000;

const openDisk = () => openDataDirectory({ raftDir: process.argv[2], id: 1, logger: console });
const createPayload = (index: number) => Buffer.alloc(PAYLOAD_BYTES, `${index}.`);
let expectedState = { voteTerm: 0, purged: 0, lastIndex: 0, lastTerm: 0, applied: 0 };

function runStep<T>(
  name: string,
  change: Partial<typeof expectedState>,
  action: () => Promise<T>,
): Promise<T> {
  expectedState = { ...expectedState, ...change };
  writeSync(1, JSON.stringify({ name, expectedState }));
  return action();
}

let disk = await runStep("first boot", {}, openDisk);
const { membership } = disk.state.checkpoint;
const createRows = (index: number): [string, Buffer][] => [["row", createPayload(index)]];

function appendEntry(index: number, term: number) {
  const change = { lastIndex: index, lastTerm: term };
  return runStep("append", change, () =>
    disk.log.append([{ term, index, payload: createPayload(index) }], 0),
  );
}

function flushState(index: number, term: number) {
  const checkpoint = { applied: { term, index }, membership };
  return runStep("flush", { applied: index }, () => disk.state.write(createRows(index), checkpoint));
}

async function installSnapshot(index: number, term: number) {
  const applied = { term, index };
  const rows = (async function* () {
    yield createRows(index);
  })();
  await runStep("install", { purged: index, lastIndex: index, lastTerm: term, applied: index }, async () => {
    const staged = await disk.state.stage({
      checkpoint: { applied, membership },
      rows,
      close: async () => {},
    });
    await staged.install();
    await disk.log.reset(applied);
  });
}

await runStep("vote", { voteTerm: 2 }, () =>
  disk.saveVote({ term: 2, votedFor: { id: 1, incarnation: "a" } }),
);
for (const index of [1, 2, 3, 4, 5]) await appendEntry(index, 1);
for (const index of [1, 2, 3]) await flushState(index, 1);
await runStep("mark", {}, () => disk.saveHighWaterMark());
await appendEntry(4, 2);
await runStep("purge", { purged: 2 }, () => disk.log.purge({ term: 1, index: 2 }));
await appendEntry(5, 2);
await runStep("stop", {}, () => disk.close());
disk = await runStep("start", {}, openDisk);
await installSnapshot(20, 2);
await appendEntry(21, 2);
await runStep("stop", {}, () => disk.close());
