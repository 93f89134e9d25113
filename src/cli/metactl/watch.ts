import type { Command } from "commander";
import { MetaError } from "../../common/errors.ts";
import { withMetaConnection } from "./connect.ts";
import { createJsonOption, addClientPortOptions, type ClientPortFlags, type JsonFlag } from "./flags.ts";
import { print } from "./output.ts";
import { seqVToJson, seqVToText, type SeqV } from "./seq-v.ts";

interface WatchResponse {
  event: { key: string; prev?: SeqV; current?: SeqV } | null;
  is_initialization: boolean;
}

/** The protocol has no open-ended range. U+10FFFF is a Unicode noncharacter, so no text key starts with it. */
const MAX_KEY_BOUND = "\u{10FFFF}";

export function addWatchCommand(program: Command): void {
  addClientPortOptions(program.command("watch"))
    .description("print a directory's records, and then its changes as they happen")
    .requiredOption("--prefix <directory>", 'such as "app" for the keys under app/; "" for all keys')
    .addOption(createJsonOption())
    .action(runWatch);
}

function runWatch(flags: ClientPortFlags & JsonFlag & { prefix: string }): Promise<void> {
  const directory = flags.prefix.replace(/\/+$/, "");
  const [key, key_end] = flags.prefix === "" ? ["", MAX_KEY_BOUND] : [`${directory}/`, `${directory}0`];
  return withMetaConnection(flags, async (meta) => {
    for await (const response of meta.stream<WatchResponse>("Watch", { key, key_end, initial_flush: true })) {
      await print(
        flags.json ? formatEventAsJson(response) : `received-watch-event: ${formatEventAsText(response)}`,
      );
    }
    throw new MetaError("WATCH_INTERRUPTED", "the member closed the watch. Start it again.");
  });
}

function formatEventAsText({ event, is_initialization }: WatchResponse): string {
  const change = event ? `(${event.key}: ${seqVToText(event.prev)} -> ${seqVToText(event.current)})` : "None";
  return `${is_initialization ? "INIT" : "CHANGE"}:${change}`;
}

function formatEventAsJson({ event, is_initialization }: WatchResponse): string {
  if (!event) return '{"type":"ready"}';
  const type = is_initialization ? "init" : event.current ? "put" : "delete";
  const records = `"prev":${seqVToJson(event.prev)},"current":${seqVToJson(event.current)}`;
  return `{"type":"${type}","key":${JSON.stringify(event.key)},${records}}`;
}
