import { spawnSync } from "node:child_process";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { PROJECT_DIRECTORY } from "../support/processes/program.ts";

/** Runs a fence script for nodes 1 and 2, with `mock` replacing `program`. Returns whether the script succeeded. */
function runFenceScript(program, args, mock) {
  const directory = mkdtempSync(join(tmpdir(), "meta-fence-"));
  onTestFinished(() => rmSync(directory, { recursive: true }));
  writeFileSync(join(directory, program), `#!/bin/sh\ncase "$*" in ${mock} esac\n`, { mode: 0o755 });
  const script = join(PROJECT_DIRECTORY, `deploy/fence/fence-${program}.sh`);
  const env = { PATH: `${directory}:${process.env.PATH}` };
  return spawnSync(script, [...args, "1", "2"], { env }).status === 0;
}

test.each([
  ["has exited", "echo MainPID=0; echo LoadState=loaded", true],
  ["runs or is paused", "echo MainPID=4012; echo LoadState=loaded", false],
  ["has no such unit", "echo MainPID=0; echo LoadState=not-found", false],
  ["cannot be reached", "exit 255", false],
])("over ssh, when one node has exited and the other %s", (_, secondNodeCommand, expected) => {
  const mock = `*meta-1.test*) echo MainPID=0; echo LoadState=loaded;; *meta-2.test*) ${secondNodeCommand};;`;
  expect(runFenceScript("ssh", ["meta-", ".test", "raft-meta"], mock)).toBe(expected);
});

test.each([
  ["has stopped on a healthy host", "echo healthy/", true],
  ["is not scheduled", "echo /", true],
  ["runs", "echo healthy/2027-01-02T00:00:00Z", false],
  ["was last seen stopped on a host that no longer reports", "echo silent/", false],
  ["cannot be looked up", "exit 1", false],
])("with kubectl, when one pod is deleted and the other %s", (_, secondNodeCommand, expected) => {
  const mock = `*meta-1*) ;; *meta-2*) ${secondNodeCommand};; *healthy*) echo True;; *silent*) echo Unknown;;`;
  expect(runFenceScript("kubectl", ["default", "meta"], mock)).toBe(expected);
});
