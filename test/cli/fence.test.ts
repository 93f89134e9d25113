import { expect, test } from "vitest";
import { runFence } from "../../src/cli/meta/fence.ts";

async function runFenceCommand(
  command,
  { timeout = 60_000, stopSignal = new AbortController().signal } = {},
) {
  let loggedFields;
  const logger = { warn: (fields) => (loggedFields = fields) };
  const isConfirmed = await runFence(
    { fence_command: command, fence_timeout: timeout },
    [2, 3],
    logger,
    stopSignal,
  );
  return { isConfirmed, ...loggedFields };
}

const createNodeCommand = (source, ...args) => [process.execPath, "-e", source, ...args];

test("the command receives its arguments verbatim, then the node ids, and exit code 0 confirms the fence", async () => {
  const result = await runFenceCommand(
    createNodeCommand("console.log(process.argv.slice(1).join('|'))", "$HOME; a b"),
  );
  expect(result).toMatchObject({ isConfirmed: true, output: "$HOME; a b|2|3\n" });
});

test.each([
  ["fails", createNodeCommand("process.exit(1)"), /exited with code 1/],
  ["is killed", createNodeCommand("process.kill(process.pid, 'SIGKILL')"), /killed by SIGKILL/],
  ["does not exist", ["/no/such/program"], /could not be run/],
])("a command that %s does not confirm the fence", async (_, command, outcome) => {
  expect(await runFenceCommand(command)).toMatchObject({
    isConfirmed: false,
    outcome: expect.stringMatching(outcome),
  });
});

test("a command that hangs is killed after fence_timeout, or when the node stops", async () => {
  const hangingCommand = createNodeCommand("setTimeout(() => {}, 100_000)");
  expect(await runFenceCommand(hangingCommand, { timeout: 50 })).toMatchObject({ isConfirmed: false });
  expect(await runFenceCommand(hangingCommand, { stopSignal: AbortSignal.timeout(50) })).toMatchObject({
    isConfirmed: false,
    outcome: expect.stringContaining("stopping"),
  });
});
