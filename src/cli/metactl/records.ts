import { Option, type Command } from "commander";
import { assertDefined } from "../../common/assert.ts";
import { MetaError } from "../../common/errors.ts";
import { withClient, withMetaConnection } from "./connect.ts";
import { createJsonOption, addClientPortOptions, type ClientPortFlags, type JsonFlag } from "./flags.ts";
import type { MetaConnection } from "./meta-connection.ts";
import { print, printJson, writeOutput } from "./output.ts";
import { seqVToJson, seqVToText, type SeqV } from "./seq-v.ts";

type SelectionFlags = ClientPortFlags & JsonFlag & { key?: string; prefix?: string };

interface StreamItem {
  key: string;
  value?: SeqV;
}

interface PutReply {
  responses: [{ put: { prev_value?: SeqV; current?: SeqV } }];
}

export function addRecordCommands(program: Command): void {
  addClientPortOptions(program.command("get"))
    .description("print a key's record as JSON, or null")
    .requiredOption("--key <key>", "the key to read")
    .option("--raw", "print just the value's bytes, and fail if the key is absent")
    .action(runGet);

  addClientPortOptions(program.command("upsert"))
    .description("create or replace a key")
    .requiredOption("--key <key>", "the key to write")
    .requiredOption("--value <text>", "its new value")
    .addOption(createJsonOption())
    .action(runUpsert);

  addSelectionOptions(program.command("list")).description("print records, one on each line").action(runList);

  addSelectionOptions(program.command("delete"))
    .description("delete a key, or all keys with a prefix")
    .option("--yes", "allow the empty prefix, which deletes every key")
    .action(runDelete);
}

function addSelectionOptions(command: Command): Command {
  return addClientPortOptions(command)
    .option("--prefix <prefix>", "every key that starts with this")
    .addOption(new Option("--key <key>", "just this key").conflicts("prefix"))
    .addOption(createJsonOption());
}

function runGet(flags: ClientPortFlags & { key: string; raw?: boolean }): Promise<void> {
  return withMetaConnection(flags, async (meta) => {
    for await (const { value } of streamRecords(meta, { GetKV: { key: flags.key } })) {
      if (!flags.raw) await print(seqVToJson(value));
      else if (value) await writeOutput(value.data);
      else throw new MetaError("INVALID_ARGUMENT", `there is no key ${JSON.stringify(flags.key)}.`);
    }
  });
}

async function runUpsert(flags: ClientPortFlags & JsonFlag & { key: string; value: string }): Promise<void> {
  const request = { if_then: [{ put: { key: flags.key, value: Buffer.from(flags.value) } }] };
  const { responses } = await withMetaConnection(flags, (meta) =>
    meta.call<PutReply>("Transaction", request),
  );
  const [{ put }] = responses;
  await print(
    flags.json
      ? `{"prev":${seqVToJson(put.prev_value)},"result":${seqVToJson(put.current)}}`
      : `upsert-result: ${seqVToText(put.prev_value)} -> ${seqVToText(put.current)}`,
  );
}

function runList(flags: SelectionFlags): Promise<void> {
  const { key, prefix = "", json } = flags;
  return withMetaConnection(flags, async (meta) => {
    for await (const item of streamRecords(
      meta,
      key === undefined ? { ListKV: { prefix } } : { GetKV: { key } },
    )) {
      if (!item.value) continue;
      await print(
        json
          ? `{"key":${JSON.stringify(item.key)},"value":${seqVToJson(item.value)}}`
          : `${item.key}: ${seqVToText(item.value)}`,
      );
    }
  });
}

async function runDelete(flags: SelectionFlags & { yes?: boolean }): Promise<void> {
  const { key, prefix } = flags;
  if (key === undefined && prefix === undefined) {
    throw new MetaError("INVALID_ARGUMENT", "delete requires --key or --prefix.");
  }
  // An unset shell variable gives the empty prefix.
  if (prefix === "" && !flags.yes) {
    throw new MetaError(
      "INVALID_ARGUMENT",
      "the empty prefix matches every key. Add --yes to delete them all.",
    );
  }
  const deleted = await withClient(flags, async (meta) =>
    prefix === undefined
      ? Number(await meta.delete(assertDefined(key, "the key")))
      : meta.deletePrefix(prefix),
  );
  await (flags.json ? printJson({ deleted }) : print(`deleted ${deleted} ${deleted === 1 ? "key" : "keys"}`));
}

function streamRecords(meta: MetaConnection, request: object): AsyncIterable<StreamItem> {
  return meta.stream<StreamItem>("KvReadV1", { data: JSON.stringify(request) });
}
