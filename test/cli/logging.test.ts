import { mkdtempSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { expect, onTestFinished, test, vi } from "vitest";
import { openLogger } from "../../src/cli/meta/logging.ts";

function createLogDirectory() {
  const dir = mkdtempSync(join(tmpdir(), "meta-logs-"));
  onTestFinished(() => rmSync(dir, { recursive: true }));
  return dir;
}

function openTestLogger(file, stderr = {}) {
  const defaults = { on: true, level: "info", format: "json", limit: 2, max_size: 2 ** 20 };
  return openLogger({ file: { ...defaults, ...file }, stderr: { on: false, ...stderr } }, 1);
}

const readLogFiles = (dir) =>
  readdirSync(dir)
    .map((name) => readFileSync(join(dir, name), "utf8"))
    .join("");

test("each destination has its own level, and a level set at run time applies to the log file", async () => {
  const dir = createLogDirectory();
  const stderr = vi.spyOn(process.stderr, "write").mockReturnValue(true);
  onTestFinished(() => stderr.mockRestore());
  const logger = await openTestLogger({ dir, level: "warn" }, { on: true, level: "info", format: "json" });
  logger.info({}, "first");
  logger.level = "debug";
  logger.debug({ count: 2 }, "second");
  expect(JSON.parse(readLogFiles(dir))).toMatchObject({ level: "debug", msg: "second", count: 2 });
  expect(stderr).toHaveBeenCalledTimes(2);
});

test("the text format escapes newlines in the message and the fields", async () => {
  const dir = createLogDirectory();
  (await openTestLogger({ dir, format: "text" })).warn({ key: "a\nb" }, "odd\nkey");
  expect(readLogFiles(dir)).toMatch(/^\S+Z WARN {2}odd\\nkey \{"key":"a\\nb"\}\n$/);
});

test("files rotate by size, and only this node's oldest files are removed, including those of earlier runs", async () => {
  const dir = createLogDirectory();
  writeFileSync(join(dir, "meta-1.2020-01-01.1.log"), "");
  writeFileSync(join(dir, "meta-10.2020-01-01.1.log"), "");
  const logger = await openTestLogger({ dir, max_size: 1024 });
  for (let fileNumber = 2; fileNumber <= 5; fileNumber++) {
    logger.info({ filler: "x".repeat(1024) }, "line");
    await expect.poll(() => readdirSync(dir).join(), { timeout: 60_000 }).toContain(`.${fileNumber}.log`);
  }
  await expect.poll(() => readdirSync(dir).length, { timeout: 60_000 }).toBeLessThanOrEqual(4);
  expect(readdirSync(dir)).toContain("meta-10.2020-01-01.1.log");
  expect(readdirSync(dir)).not.toContain("meta-1.2020-01-01.1.log");
});

test("a log directory that cannot be created causes an error that names log_dir", async () => {
  const file = join(createLogDirectory(), "file");
  writeFileSync(file, "");
  await expect(openTestLogger({ dir: join(file, "logs") })).rejects.toThrow(
    /cannot write logs to .* Set log_dir/,
  );
});
