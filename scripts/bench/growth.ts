import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { rmSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { Command } from "commander";
import { z } from "zod";
import { readAnonymousMib } from "../../test/support/processes/memory.ts";
import type { NodeProcess } from "../../test/support/processes/node-process.ts";
import { PROJECT_DIRECTORY } from "../../test/support/processes/program.ts";
import { Dataset } from "./dataset.ts";
import { measureThroughput } from "./load.ts";
import { type RaftMetaDeployment, startRaftMeta } from "./systems/raft-meta.ts";

const options = new Command("npm run bench:growth --")
  .description("Measures memory, restarts, catch-up and the file tools on a large cluster. Linux only.")
  .option(
    "--keys <count>",
    "the number of keys to store",
    (text) => z.coerce.number().int().min(2000).parse(text),
    500_000,
  )
  .option(
    "--minutes <count>",
    "minutes to overwrite the keys at maximum throughput afterwards",
    (text) => z.coerce.number().parse(text),
    0,
  )
  .option("--no-tools", "skip export, import, backup, restore and the dumps")
  .parse()
  .opts<{ keys: number; minutes: number; tools: boolean }>();

/** Prints the duration of `work`, and the peak memory of any one process meanwhile. */
async function measureStep(
  label: string,
  getPids: () => (number | undefined)[],
  work: () => Promise<unknown>,
): Promise<void> {
  let peakMb = 0;
  const samplePeakMb = (): number => (peakMb = Math.max(peakMb, ...getPids().map(readAnonymousMib)));
  const timer = setInterval(samplePeakMb, 50);
  const startMs = performance.now();
  await work().finally(() => clearInterval(timer));
  console.log(
    `| ${label} | ${((performance.now() - startMs) / 1000).toFixed(1)} s | ${samplePeakMb().toFixed(0)} MB |`,
  );
}

/** Waits first: a member verifies its data after starting, and V8 releases memory only after 30 s of idleness. */
async function measureIdle(label: string, node: NodeProcess): Promise<void> {
  await sleep(60_000);
  console.log(`| ${label} | | ${readAnonymousMib(node.program.pid).toFixed(0)} MB |`);
}

async function measureMetactl(label: string, ...args: string[]): Promise<void> {
  const toolProcess = spawn(process.execPath, [join(PROJECT_DIRECTORY, "bin/metactl.cjs"), ...args], {
    stdio: ["ignore", "ignore", "inherit"],
  });
  await measureStep(
    label,
    () => [toolProcess.pid],
    () => once(toolProcess, "exit"),
  );
  if (toolProcess.exitCode !== 0) throw new Error(`metactl ${args.join(" ")} failed`);
}

async function measureTools(
  liveNode: NodeProcess,
  stoppedNode: NodeProcess,
  directory: string,
): Promise<void> {
  const [dumpFile, backupFile, targetDirectory] = [
    join(directory, "dump"),
    join(directory, "backup"),
    join(directory, "target"),
  ];
  const newNodeFlags = ["--raft-dir", targetDirectory, "--id", "1", "--initial-cluster", "1=127.0.0.1:1"];
  await measureMetactl(
    "backup from a live member",
    "backup",
    "--grpc-api-address",
    liveNode.grpcAddress,
    "--file",
    backupFile,
  );
  await measureMetactl("restore", "restore", "--file", backupFile, ...newNodeFlags);
  rmSync(targetDirectory, { recursive: true });
  await measureMetactl("dump-snapshot", "dump-snapshot", "--raft-dir", stoppedNode.dataDirectory);
  await measureMetactl("dump-log", "dump-log", "--raft-dir", stoppedNode.dataDirectory);
  await measureMetactl(
    "export from a live member",
    "export",
    "--grpc-api-address",
    liveNode.grpcAddress,
    "--db",
    dumpFile,
  );
  await measureMetactl("import", "import", "--db", dumpFile, ...newNodeFlags);
}

async function measureGrowth(deployment: RaftMetaDeployment): Promise<void> {
  const { cluster } = deployment;
  const getNodePids = () => cluster.activeNodes.map((node) => node.program.pid);
  const getTerm = async () =>
    ((await (await cluster.waitForLeader()).getStatus()) as { current_term: number }).current_term;
  const keys = new Dataset("keys", options.keys);
  const store = await deployment.connect((await deployment.waitForServers())[0]);
  const firstTerm = await getTerm();

  console.log(
    `| With ${options.keys.toLocaleString("en-US")} keys | Time | Most memory |\n| --- | --: | --: |`,
  );
  await measureStep("idle, before any key", getNodePids, () => sleep(3000));
  await measureStep("storing the keys", getNodePids, () => keys.fill(store));
  for (let minute = 1; minute <= options.minutes; minute++) {
    let rate = 0;
    await measureStep(`minute ${minute} of overwriting`, getNodePids, async () => {
      rate = await measureThroughput(1024, { warmUpMs: 0, measureMs: 60_000 }, () => keys.putRandom(store));
    });
    const diskMb = parseInt(execFileSync("du", ["-sm", cluster.node(1).dataDirectory], { encoding: "utf8" }));
    console.log(`| (${rate.toFixed(0)} puts/s, ${diskMb} MB on one node's disk) | | |`);
  }
  await keys.verifySample(store);
  await store.close();

  const [follower = cluster.node(1)] = await cluster.getFollowers();
  const getFollowerPids = () => [follower.program.pid];
  await follower.kill();
  await measureStep("restart after kill -9, until ready", getFollowerPids, () =>
    follower.start().waitUntilReady(),
  );
  await measureIdle("a minute after that", follower);
  const leaderMb = readAnonymousMib((await cluster.waitForLeader()).program.pid);
  console.log(`| the leader then, which has run throughout | | ${leaderMb.toFixed(0)} MB |`);
  await follower.stop();
  await measureStep("restart after a clean stop, until ready", getFollowerPids, () =>
    follower.start().waitUntilReady(),
  );
  await measureIdle("a minute after that", follower);
  await measureStep("a new node's catch-up, until ready", getNodePids, () => cluster.add(4));
  if (options.tools) {
    await follower.stop();
    await measureTools(await cluster.waitForLeader(), follower, cluster.directory);
    await measureStep("the members, after serving those", getNodePids, () => sleep(100));
  }
  console.log(`\nElections meanwhile: ${(await getTerm()) - firstTerm}.`);
}

const deployment = await startRaftMeta();
await measureGrowth(deployment).finally(() => deployment.close());
