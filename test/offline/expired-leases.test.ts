import { expect, test } from "vitest";
import { decodePayload, encodePayload } from "../../src/node/log/payload.ts";
import { openDirectory, createTemporaryDirectory } from "../storage/fixtures.ts";
import { runMetactlOrThrow } from "../support/cluster.ts";
import { createLogEntry, put } from "./fixtures.ts";

const createGrant = (ttlMs) => ({ kind: "grantLease", ttlMs });

/**
 * One entry per second. Lease 1 expires, 2 stays live, 3 is revoked, 4 is never referenced, and 5 expires while it
 * holds a lock.
 */
const LOG_COMMANDS = [
  [createGrant(2500), createGrant(60_000), createGrant(60_000), createGrant(2500)],
  ["expires", "lives", "revoked"].map((key, offset) => put(key, "1", { lease: offset + 1 })),
  [{ kind: "renewLease", lease: 1 }],
  [{ kind: "revokeLease", lease: 3 }],
  [
    createGrant(500),
    { kind: "acquire", key: "job", lease: 5, permits: 1, value: Buffer.alloc(0), wait: true },
  ],
  [put("other", "1")],
  [put("expires", "again")],
];

async function createDirectoryWithLeases(commit = LOG_COMMANDS.length) {
  const directory = createTemporaryDirectory();
  const disk = await openDirectory(directory);
  for (const [offset, commands] of LOG_COMMANDS.entries()) {
    const entry = createLogEntry(offset + 1, commands);
    const payload = encodePayload({ ...decodePayload(entry.payload), leaseClockMs: entry.index * 1000 });
    await disk.log.append([{ ...entry, payload }], commit);
  }
  await disk.close();
  return directory;
}

async function summarizeDumpLog(directory, ...flags) {
  const lines = (await runMetactlOrThrow("dump-log", "--raft-dir", directory, "--json", ...flags))
    .trim()
    .split("\n");
  return lines
    .slice(1)
    .map((line) => JSON.parse(line))
    .map(({ index, lapse }) => (lapse ? `lease ${lapse.lease} after ${lapse.after_index}` : index));
}

test("dump-log shows an expired lease after its last use, and omits live and revoked leases", async () => {
  const directory = await createDirectoryWithLeases();
  expect(await summarizeDumpLog(directory)).toEqual([
    1,
    2,
    3,
    "lease 1 after 3",
    4,
    5,
    "lease 5 after 5",
    6,
    7,
  ]);
  expect(await summarizeDumpLog(directory, "--from", 4, "--to", 5)).toEqual([4, 5, "lease 5 after 5"]);
  expect(await summarizeDumpLog(directory, "--key", "expires")).toEqual([2, "lease 1 after 3", 7]);
  expect(await runMetactlOrThrow("dump-log", "--raft-dir", directory, "--key", "job")).toMatch(
    /\nlease 5 expired, with its keys and locks: last referenced at 2027-01-01T00:00:05.000Z, index 5\n$/,
  );
});

test("a lease is not reported as expired on the basis of uncommitted entries", async () => {
  expect(await summarizeDumpLog(await createDirectoryWithLeases(4))).toEqual([1, 2, 3, 4, 5, 6, 7]);
});
