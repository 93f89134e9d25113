import { defineConfig } from "vitest/config";

/** These tests start other processes. Most of them run the build in `dist`. */
const PROCESS_TESTS = [
  "test/cluster/**/*.test.ts",
  "test/deploy/**/*.test.ts",
  "test/cli/fence.test.ts",
  "test/offline/{dumps,expired-leases}.test.ts",
  "test/storage/{database,format-v1}.test.ts",
  "test/torture/injected-bugs.test.ts",
];

export default defineConfig({
  test: {
    // These only end a hung test. No test passes or fails on speed.
    testTimeout: 120_000,
    hookTimeout: 120_000,
    maxWorkers: 2,
    // Tests import CommonJS packages as Node does.
    deps: { interopDefault: false },
    projects: [
      { extends: true, test: { name: "unit", include: ["test/**/*.test.ts"], exclude: PROCESS_TESTS } },
      { extends: true, test: { name: "process", include: PROCESS_TESTS } },
    ],
  },
});
