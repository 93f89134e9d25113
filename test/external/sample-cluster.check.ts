import { spawn } from "node:child_process";
import { once } from "node:events";
import { cpSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import {
  createEmptyCluster,
  runMetactlOrThrow,
  PROJECT_DIRECTORY,
  startProgram,
  waitUntil,
} from "../support/cluster.ts";

/** Copies the project, so that the test does not touch the data of a developer's own `npm start`. */
function copyProject() {
  const { directory } = createEmptyCluster();
  for (const name of ["package.json", "scripts"]) {
    cpSync(join(PROJECT_DIRECTORY, name), join(directory, name), { recursive: true });
  }
  for (const name of ["bin", "configs", "node_modules", "src"])
    symlinkSync(join(PROJECT_DIRECTORY, name), join(directory, name));
  return directory;
}

function runNpmStart(cwd) {
  const npm = spawn("npm", ["start", "--ignore-scripts"], { cwd, detached: true });
  const run = { output: "", exited: once(npm, "close"), pressCtrlC: () => process.kill(-npm.pid, "SIGINT") };
  for (const stream of [npm.stdout, npm.stderr]) stream.on("data", (text) => (run.output += text));
  onTestFinished(async () => {
    if (!npm.stdout.closed) run.pressCtrlC();
    await run.exited;
  });
  return run;
}

test("npm start runs three nodes that a fourth can join, and Ctrl-C stops them cleanly", async () => {
  const cwd = copyProject();
  const run = runNpmStart(cwd);
  await waitUntil("the instructions", () => run.output.includes("Ctrl-C stops the cluster"));
  await runMetactlOrThrow("upsert", "--grpc-api-address=127.0.0.1:28102", "--key=hello", "--value=1");

  const secondRun = runNpmStart(cwd);
  expect(await secondRun.exited).toEqual([1, null]);
  expect(secondRun.output).toContain("the port is in use");

  const fourthNode = startProgram("meta", ["-c", "configs/databend-meta-7.toml"], { cwd });
  await fourthNode.waitForOutput("Databend Metasrv started");
  expect(await runMetactlOrThrow("get", "--grpc-api-address=127.0.0.1:28702", "--key=hello")).toContain(
    '"data":[49]',
  );

  run.pressCtrlC();
  await run.exited;
  expect(run.output).toMatch(/Ctrl-C stops the cluster.\s+The cluster has stopped.\s*$/);
  for (const port of [28101, 28201, 28301])
    await expect(fetch(`http://127.0.0.1:${port}/`)).rejects.toThrow();
});
