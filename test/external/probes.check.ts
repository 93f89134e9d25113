// Needs `mkfifo`, and writes a few hundred megabytes.
import { execFileSync } from "node:child_process";
import { readFileSync, renameSync } from "node:fs";
import { open } from "node:fs/promises";
import { join } from "node:path";
import { expect, test } from "vitest";
import { sendFourLetterWord, sendHttpRequest } from "../support/admin-http.ts";
import { startCluster } from "../support/cluster.ts";

test("while the data directory is slow to open, liveness and four-letter words pass, and readiness reports the reason", async () => {
  const cluster = await startCluster(1, (node) => ({ four_letter: { address: node.fourLetterAddress } }));
  const node = cluster.node(1);
  await node.stop();
  // Reading a FIFO blocks until it is written, so the test controls how long the start takes.
  const [vote, savedVote] = [join(node.dataDirectory, "v1/vote"), join(node.directory, "vote")];
  renameSync(vote, savedVote);
  execFileSync("mkfifo", [vote]);
  node.start();
  const pipe = await open(vote, "w");

  expect((await node.get("/v1/health")).status).toBe(200);
  expect(await node.get("/v1/ready")).toEqual({ status: 503, body: expect.stringContaining("starting") });
  expect(await sendFourLetterWord(node.fourLetterAddress, "ruok")).toBe("imok");
  expect(await sendFourLetterWord(node.fourLetterAddress, "mntr")).toContain("zk_ready\t0\n");

  renameSync(savedVote, vote);
  await pipe.writeFile(readFileSync(vote));
  await pipe.close();
  await node.waitUntilReady();
});

test("when the write queue is full, liveness passes and readiness reports the overload", async () => {
  const node = (await startCluster(1)).node(1);
  const body = Buffer.alloc(16 * 2 ** 20);
  let isFlooding = true;
  const writers = Array.from({ length: 9 }, async () => {
    for (let round = 0; round < 20 && isFlooding; round++) {
      await sendHttpRequest(node.adminAddress, "/v1/kv/large", { method: "PUT", body });
    }
  });
  try {
    await node.waitUntilNotReady(/overloaded/);
    expect((await node.get("/v1/health")).status).toBe(200);
  } finally {
    isFlooding = false;
    await Promise.all(writers);
  }
  await node.waitUntilReady();
});
