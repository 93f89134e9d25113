import { stringifyExactJson } from "../../../common/exact-json-text.ts";
import { toValueJsonField } from "../../../common/printable.ts";
import { PrefixUsage, type Usage } from "../../../offline/prefix-usage.ts";
import { withProgress } from "../../../offline/progress.ts";
import { salvageRecords } from "../../../offline/salvage/salvage-records.ts";
import { toExpiryMs } from "../../../protocol/expiry.ts";
import { keyFromText, keyToText } from "../../../protocol/key.ts";
import type { KeyedRecord } from "../../../protocol/results.ts";
import type { LogId } from "../../../raft/entry.ts";
import type { JsonFlag } from "../flags.ts";
import { printJson, printLines, formatTable } from "../output.ts";
import { formatFields, quoteKey, formatTime, formatValue } from "./formats.ts";
import type { JobReporter } from "./job-reporter.ts";
import { readFileOrDirectory, type SourceFlags } from "./sources.ts";

interface DumpSnapshotFlags extends SourceFlags, JsonFlag {
  readonly prefix?: string;
  readonly values?: boolean;
}

export async function dumpSnapshot(flags: DumpSnapshotFlags, job: JobReporter): Promise<void> {
  const { json, values = false } = flags;
  const prefix = keyFromText(flags.prefix ?? "");
  const formatRecord = json ? formatRecordAsJson : formatRecordAsText;
  const usage = new PrefixUsage(prefix);
  await readFileOrDirectory(flags, "inspect", job, async (snapshot) => {
    job.disableProgressOnTerminal();
    const batches = salvageRecords(
      withProgress(snapshot, "rows read", job.reportProgress),
      job.reportCorruption,
    );
    for await (const batch of batches) {
      const records = batch.filter(({ key }) => key.startsWith(prefix));
      for (const { key, record } of records) usage.add(key, record.value.length);
      await printLines(records.map((record) => formatRecord(record, values)));
    }
    const { applied } = snapshot.checkpoint;
    await (json
      ? printJson({ summary: toSummaryJson(applied, usage) })
      : printLines(formatSummary(applied, usage)));
  });
  job.throwIfCorrupt();
}

function formatRecordAsText({ key, record }: KeyedRecord, includeValue: boolean): string {
  const { seq, value, proposedAtMs, expireAt, lease } = record;
  const fields = formatFields({
    seq,
    size: value.length,
    written: proposedAtMs === undefined ? undefined : formatTime(proposedAtMs),
    expires: expireAt === undefined ? undefined : formatTime(toExpiryMs(expireAt)),
    lease,
    value: includeValue ? formatValue(value) : undefined,
  });
  return quoteKey(key) + fields;
}

function formatRecordAsJson({ key, record }: KeyedRecord, includeValue: boolean): string {
  const { seq, value, proposedAtMs, expireAt, lease } = record;
  const json = {
    key: keyToText(key),
    seq,
    size: value.length,
    written_at_ms: proposedAtMs,
    expires_at_ms: expireAt === undefined ? undefined : toExpiryMs(expireAt),
    lease,
    ...(includeValue ? toValueJsonField(value) : {}),
  };
  return stringifyExactJson(json);
}

function formatSummary({ term, index }: LogId, usage: PrefixUsage): string[] {
  const { total } = usage;
  const rows = usage.getLargestPrefixes().map(({ prefix, keys, bytes }) => {
    return [bytes, keys, prefix === total.prefix ? "(in no deeper directory)" : quoteKey(prefix)];
  });
  return [
    "",
    `${total.keys} keys and ${total.bytes} bytes of keys and values, at term ${term}, index ${index}`,
    ...(rows.length > 0 ? formatTable([["BYTES", "KEYS", "PREFIX"], ...rows]) : []),
  ];
}

function toSummaryJson({ term, index }: LogId, usage: PrefixUsage) {
  const toUsageJson = ({ prefix, keys, bytes }: Usage) => ({ prefix: keyToText(prefix), keys, bytes });
  return { term, index, ...toUsageJson(usage.total), largest: usage.getLargestPrefixes().map(toUsageJson) };
}
