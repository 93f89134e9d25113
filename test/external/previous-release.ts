import { execFileSync } from "node:child_process";
import { existsSync, mkdirSync, rmSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { PROJECT_DIRECTORY } from "../support/processes/program.ts";
import { ENV_WITHOUT_NPM } from "./env-without-npm.ts";

/** The commit of release 0.1.0. */
const RELEASE_COMMIT = "b45ac51";

/** Builds the previous release from the git history, unless an earlier run has. */
export function buildPreviousRelease() {
  const directory = join(PROJECT_DIRECTORY, ".cache/releases", RELEASE_COMMIT);
  const binDirectory = join(directory, "programs");
  if (!existsSync(join(binDirectory, "metactl"))) {
    rmSync(directory, { recursive: true, force: true });
    mkdirSync(binDirectory, { recursive: true });
    const archive = join(directory, "source.tar");
    execFileSync("git", ["archive", "--output", archive, RELEASE_COMMIT], { cwd: PROJECT_DIRECTORY });
    execFileSync("tar", ["--extract", "--file", archive], { cwd: directory });
    execFileSync("npm", ["ci"], { cwd: directory, env: ENV_WITHOUT_NPM });
    for (const name of ["meta", "metactl"]) symlinkSync(`../bin/${name}.cjs`, join(binDirectory, name));
  }
  return { binDirectory, clientModule: join(directory, "dist/client/index.js") };
}
