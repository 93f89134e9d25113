import { existsSync } from "node:fs";
import { join } from "node:path";
import type { TestContext } from "vitest";
import { PROJECT_DIRECTORY } from "../support/processes/program.ts";

const DIRECTORY = process.env.SHARED_DATA ?? join(PROJECT_DIRECTORY, "../shared/data");

/** Returns the path of one of Databend's files, which are not in this repository. Skips the test if they are absent. */
export function getSharedFile({ skip }: TestContext, name: string): string {
  skip(!existsSync(DIRECTORY), `${DIRECTORY} is absent`);
  return join(DIRECTORY, name);
}
