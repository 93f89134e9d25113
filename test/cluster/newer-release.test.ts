import { readdirSync } from "node:fs";
import { expect, test } from "vitest";
import { decodePayload, encodePayload } from "../../src/node/log/payload.ts";
import { assembleWriteRequest } from "../../src/protocol/codec/encode-commands.ts";
import { openDirectory } from "../storage/fixtures.ts";
import { startCluster } from "../support/cluster.ts";

/** A batch whose one command has a field number that this release does not know. */
const NEWER_BATCH = Buffer.from([0x12, 3, 0xf2, 0x01, 0]);

test("a node whose log contains a newer release's command exits with a version error, and keeps its data", async () => {
  const node = (await startCluster(1)).node(1);
  await node.put("key", "value");
  await node.stop();
  const disk = await openDirectory(node.dataDirectory);
  const { term, index, payload } = disk.log.read(disk.log.stored.lastIndex);
  const proposals = [
    { bootId: "newer", number: 1, submissions: [assembleWriteRequest(Buffer.alloc(0), NEWER_BATCH)] },
  ];
  const newerEntry = {
    term,
    index: index + 1,
    payload: encodePayload({ ...decodePayload(payload), proposals }),
  };
  await disk.log.append([newerEntry], newerEntry.index);
  await disk.close();

  const expectedFailure = { code: 1, stderr: expect.stringContaining("A newer version is needed") };
  expect(await node.start().program.exited).toMatchObject(expectedFailure);
  const reopenedDisk = await openDirectory(node.dataDirectory);
  expect([reopenedDisk.quarantineReason, reopenedDisk.state.checkpoint]).toEqual([
    undefined,
    disk.state.checkpoint,
  ]);
  expect(reopenedDisk.log.read(newerEntry.index)).toEqual(newerEntry);
  expect(readdirSync(node.dataDirectory).join()).not.toContain("set-aside");
});
