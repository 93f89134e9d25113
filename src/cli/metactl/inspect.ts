import { InvalidArgumentError, type Command } from "commander";
import { sendAdminRequest } from "./admin-connection.ts";
import { withMetaConnection } from "./connect.ts";
import {
  createJsonOption,
  parseNonNegativeInteger,
  addAdminPortOptions,
  addClientPortOptions,
  type AdminPortFlags,
  type ClientPortFlags,
  type JsonFlag,
} from "./flags.ts";
import { print, printJson } from "./output.ts";

export function addInspectCommands(program: Command): void {
  addClientPortOptions(program.command("member-list"))
    .description("print the client address that each member advertises, by id; an empty line for none")
    .addOption(createJsonOption())
    .action(async (flags: ClientPortFlags & JsonFlag) => {
      const { data } = await withMetaConnection(flags, (meta) => meta.call<{ data: string[] }>("MemberList"));
      await (flags.json ? printJson(data) : print(...data));
    });

  addClientPortOptions(program.command("keys-layout"))
    .description("count the keys in each directory; the last line is the total")
    .option("--depth <n>", "omit directories that are nested deeper", parseDepth)
    .addOption(createJsonOption())
    .action((flags: ClientPortFlags & JsonFlag & { depth?: number }) =>
      withMetaConnection(flags, async (meta) => {
        const request = { depth: flags.depth };
        for await (const item of meta.stream<{ prefix: string; count: bigint }>(
          "SnapshotKeysLayout",
          request,
        )) {
          await (flags.json ? printJson(item) : print(`${item.prefix} ${item.count.toString()}`));
        }
      }),
    );

  addAdminPortOptions(program.command("metrics"))
    .description("print a member's metrics")
    .action(async (flags: AdminPortFlags) => {
      await print(...(await sendAdminRequest(flags, "/v1/metrics")).trimEnd().split("\n"));
    });
}

function parseDepth(text: string): number {
  const depth = parseNonNegativeInteger(text);
  if (depth >= 2 ** 32)
    throw new InvalidArgumentError("The depth must be below 2^32. Omit --depth for all directories.");
  return depth;
}
