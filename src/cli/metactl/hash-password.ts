import { createInterface } from "node:readline";
import { text } from "node:stream/consumers";
import type { Command } from "commander";
import { hashPassword } from "../../access/password-hash.ts";
import { MetaError } from "../../common/errors.ts";
import { print } from "./output.ts";

export function addHashPasswordCommand(program: Command): void {
  program
    .command("hash-password")
    .description(
      "print a password_hash for [[users]]; asks for the password, or reads it from standard input",
    )
    .action(async () => {
      const password = process.stdin.isTTY ? await promptForPassword() : await readPipedPassword();
      if (password === "") throw new MetaError("INVALID_ARGUMENT", "the password is empty. Give one.");
      await print(await hashPassword(password));
    });
}

/** Trims the input as `readSecretFile` does, so that the hash matches a password file that was piped in. */
async function readPipedPassword(): Promise<string> {
  const password = (await text(process.stdin)).trim();
  if (!password.includes("\n")) return password;
  throw new MetaError("INVALID_ARGUMENT", "the input has several lines. Give the password alone.");
}

async function promptForPassword(): Promise<string> {
  // With `terminal: true` and no `output`, readline disables echo and prints nothing.
  const terminal = createInterface({ input: process.stdin, terminal: true, historySize: 0 });
  const lines: AsyncIterator<string, undefined> = terminal[Symbol.asyncIterator]();
  async function promptForLine(prompt: string): Promise<string> {
    process.stderr.write(prompt);
    const { value } = await lines.next();
    process.stderr.write("\n");
    if (value === undefined) throw new MetaError("CANCELLED", "no password was given.");
    return value;
  }
  try {
    const password = await promptForLine("Password: ");
    if (password === (await promptForLine("Again: "))) return password;
    throw new MetaError("INVALID_ARGUMENT", "the two passwords differ. Try again.");
  } finally {
    terminal.close();
  }
}
