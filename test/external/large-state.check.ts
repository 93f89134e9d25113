import { constants } from "node:buffer";
import { statSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { expect, onTestFinished, test } from "vitest";
import { startCallLoops, openClient } from "../support/client.ts";
import { startCluster, startProgram } from "../support/cluster.ts";
import { readAnonymousMib } from "../support/processes/memory.ts";

const MIB = 1 << 20;
const STATE_MIB = 1100;
const VALUE = Buffer.alloc(MIB / 4, 1);
const MAX_MEMORY_MIB = 512;

test("a state of over 1 GB is purged, sent, backed up and exported in half that memory, during writes", async () => {
  const cluster = await startCluster(1, { raft_config: { cache_size: 32 * MIB, flush_size: 8 * MIB } });
  const leader = cluster.node(1);
  const pids = new Map([["the leader", leader.program.pid]]);
  const peakMibByProcess: Record<string, number> = {};
  const sampler = setInterval(() => {
    for (const [name, pid] of pids)
      peakMibByProcess[name] = Math.max(peakMibByProcess[name] ?? 0, readAnonymousMib(pid));
  }, 50);
  onTestFinished(() => clearInterval(sampler));

  const meta = await openClient([leader.grpcAddress]);
  const keyCount = (STATE_MIB * MIB) / VALUE.length;
  for (let n = 0; n < keyCount; n++) await meta.put(`big/${String(n).padStart(5, "0")}`, VALUE);
  const writes = startCallLoops(1, () => meta.put("small", "").then(() => sleep(50)));

  const learner = await cluster.create(2, { raft_config: { learner: true, join: [leader.raftAddress] } });
  pids.set("the learner", learner.start().program.pid);
  await learner.waitUntilReady();
  expect(learner.readLogs()).toContain("caught up from a snapshot");

  const file = join(cluster.directory, "copy");
  for (const [command, flag] of Object.entries({ backup: "--file", export: "--db" })) {
    const toolProcess = startProgram("metactl", [
      command,
      "--grpc-api-address",
      leader.grpcAddress,
      flag,
      `${file}.${command}`,
    ]);
    pids.set(command, toolProcess.pid);
    await writes.waitForProgress(5);
    expect(await toolProcess.exited).toMatchObject({ code: 0 });
  }
  await writes.stop();
  expect(statSync(`${file}.export`).size).toBeGreaterThan(constants.MAX_STRING_LENGTH);
  for (const name of pids.keys()) {
    expect(peakMibByProcess[name], name).toBeGreaterThan(0);
    expect(peakMibByProcess[name], name).toBeLessThan(MAX_MEMORY_MIB);
  }
});
