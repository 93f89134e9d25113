import { execFile } from "node:child_process";
import { mkdirSync, readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { promisify } from "node:util";
import { expect, test } from "vitest";
import { PROJECT_DIRECTORY, startCluster } from "../support/cluster.ts";

const runNode = (args, cwd) => promisify(execFile)(process.execPath, args, { cwd });

test("the guide's examples type-check and run, and the process exits after close", async () => {
  const cluster = await startCluster(1);
  const guide = readFileSync(join(PROJECT_DIRECTORY, "docs/client.md"), "utf8");
  const examples = [...guide.matchAll(/^```ts\n(.*?)^```/gms)].map(([, code]) => code);
  const timerReport =
    'console.log("left open:", process.getActiveResourcesInfo().filter((kind) => kind === "Timeout"));';
  const program = [...examples, timerReport]
    .join("\n")
    .replace("localhost:28102", cluster.node(1).grpcAddress);
  writeFileSync(join(cluster.directory, "guide.mts"), program);
  mkdirSync(join(cluster.directory, "node_modules"));
  symlinkSync(PROJECT_DIRECTORY, join(cluster.directory, "node_modules/raft-meta"));
  symlinkSync(join(PROJECT_DIRECTORY, "node_modules/@types"), join(cluster.directory, "node_modules/@types"));

  const compilerPath = join(PROJECT_DIRECTORY, "node_modules/.bin/tsc");
  const flags = "--strict --skipLibCheck --module nodenext --target es2025 --types node".split(" ");
  await runNode([compilerPath, ...flags, "guide.mts"], cluster.directory).catch(({ stdout }) =>
    expect.fail(stdout),
  );
  expect(await runNode(["guide.mjs"], cluster.directory)).toEqual({
    stdout: "no longer registered\nleft open: []\n",
    stderr: "",
  });
});

test("importing the client loads no server code", () => {
  const importedModules = new Set<string>();
  const visitImports = (file: string) => {
    if (importedModules.has(file)) return;
    importedModules.add(file);
    if (!file.startsWith("/")) return;
    for (const [, name] of readFileSync(file, "utf8").matchAll(/^(?:import|export) .*from "(.+)";$/gm)) {
      visitImports(name.startsWith(".") ? join(file, "..", name) : name);
    }
  };
  const distDirectory = join(PROJECT_DIRECTORY, "dist/");
  visitImports(join(distDirectory, "client/index.js"));
  const origins = [...importedModules].map((name) =>
    name.startsWith(distDirectory) ? name.slice(distDirectory.length).split("/")[0] : name,
  );
  expect(new Set(origins.filter((name) => !name.startsWith("node:")))).toEqual(
    new Set([
      "client",
      "common",
      "grpc",
      "pipeline",
      "protocol",
      "@grpc/grpc-js",
      "@grpc/proto-loader",
      "protobufjs",
      "protobufjs/minimal.js",
    ]),
  );
});
