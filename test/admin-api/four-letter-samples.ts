import * as fc from "fast-check";
import { COMMANDS } from "../../src/admin-api/commands/index.ts";

const commandLines = COMMANDS.filter((command) => command.isFourLetterCommand).map(
  ({ shortName }) => `${shortName}\r\n`,
);

/** Valid requests to the four-letter port. Half of them have an argument. */
export const FOUR_LETTER_REQUESTS = fc
  .oneof(
    fc.constantFrom(...commandLines),
    fc.constantFrom("stmk 0x22\n", "stmk read,write\n", "stmk\0\0\0\0\0\0\0\x02"),
  )
  .map((text) => Buffer.from(text));
