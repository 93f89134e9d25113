// Starts real processes from the output of the last `npm run build`. Every cluster and program is closed when its test
// ends. To share a cluster between tests, create a `ProcessCluster` in `beforeAll` and close it in `afterAll`.
import { onTestFinished } from "vitest";
import { type ExtraSettings, ProcessCluster } from "./processes/process-cluster.ts";
import { type ProcessResult, Program, type ProgramOptions } from "./processes/program.ts";

export { NodeProcess } from "./processes/node-process.ts";
export { PROJECT_DIRECTORY } from "./processes/program.ts";
export { waitUntil } from "./processes/wait-until.ts";
export { ProcessCluster };

type Arguments = readonly (string | number)[];

/** Prints the nodes' output and logs if the test fails. */
export function closeAfterTest<Cluster extends ProcessCluster>(cluster: Cluster): Cluster {
  onTestFinished(async ({ task }) => {
    if (task.result?.state === "fail") console.error(cluster.formatDiagnostics());
    await cluster.close();
  });
  return cluster;
}

/** The cluster is closed when the test ends. */
export function createEmptyCluster(settings: ExtraSettings = {}): ProcessCluster {
  return closeAfterTest(new ProcessCluster(settings));
}

/** Starts nodes 1 to `size`, and waits until all are ready voters. */
export function startCluster(size = 3, settings: ExtraSettings = {}): Promise<ProcessCluster> {
  return createEmptyCluster(settings).bootstrap(size);
}

/** Starts a long-running program, such as `metactl watch`. */
export function startProgram(name: "meta" | "metactl", args: Arguments, options?: ProgramOptions): Program {
  const program = new Program(name, args, options);
  onTestFinished(async () => void (await program.kill()));
  return program;
}

export function runMeta(args: Arguments, options?: ProgramOptions): Promise<ProcessResult> {
  return startProgram("meta", args, options).exited;
}

export function runMetactl(args: Arguments, options?: ProgramOptions): Promise<ProcessResult> {
  return startProgram("metactl", args, options).exited;
}

/** Returns the standard output. Throws unless the exit code is 0. */
export async function runMetactlOrThrow(...args: Arguments): Promise<string> {
  const { code, stdout, stderr } = await runMetactl(args);
  if (code !== 0) throw new Error(`metactl ${args.join(" ")} exited with ${code}:\n${stderr}`);
  return stdout;
}
