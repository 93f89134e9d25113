import { defineConfig } from "vitest/config";

/** Checks that need more than Node: other programs, root, fixed ports or the files in ../shared. */
export default defineConfig({
  test: {
    include: ["test/external/**/*.check.ts"],
    testTimeout: 600_000,
    hookTimeout: 600_000,
    fileParallelism: false,
    deps: { interopDefault: false },
  },
});
