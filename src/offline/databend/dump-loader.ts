import type { FileHandle } from "node:fs/promises";
import { MetaError } from "../../common/errors.ts";
import { StateBuilder } from "../../kv/offline-rows.ts";
import { encodeRecordRowKey } from "../../kv/tables/row-keys.ts";
import { quoteKey } from "../../protocol/key.ts";
import { checkLimit } from "../../protocol/limits.ts";
import type { KeyedRecord } from "../../protocol/results.ts";
import { validateKey } from "../../protocol/validate.ts";
import type { StateDatabase } from "../../storage/state/state-database.ts";
import { parseDumpLine, type DumpLine } from "./dump-lines.ts";
import { DumpedCluster } from "./dumped-cluster.ts";
import { parseFeatureChange } from "./log-replay.ts";
import { lineError, type Line } from "./numbered-lines.ts";

const FLUSH_THRESHOLD_BYTES = 2 << 20;
const ROW_OVERHEAD_BYTES = 200;

const invalidArgumentError = (message: string) => new MetaError("INVALID_ARGUMENT", message);

/**
 * The first pass over a dump. Writes records to a scratch store. The log precedes the state that it applies to, so log
 * lines are buffered in a spool file, each prefixed with its line number and log index.
 */
export class DumpLoader {
  readonly cluster = new DumpedCluster();
  /** The index of the last entry that the state-machine lines include, or -1 if none. */
  appliedIndex = -1;
  firstEntry: { readonly line: number; readonly index: number } | undefined;
  readonly #store: StateDatabase;
  readonly #spool: FileHandle;
  readonly #builder = new StateBuilder();
  readonly #features = new Set<string>();
  readonly #pendingRows = new Map<string, Buffer>();
  #pendingBytes = 0;
  #pendingSpoolLines: string[] = [];
  #highestRowKey = "";
  #minRecords: number | undefined;
  #lastSeq: number | undefined;
  #lastIndex = -1;
  #committedIndex = -1;
  #lastLineNumber = 0;
  #recordCount = 0;
  #expiryCount = 0;

  constructor(store: StateDatabase, spool: FileHandle) {
    this.#store = store;
    this.#spool = spool;
  }

  async add(lines: readonly Line[]): Promise<void> {
    for (const line of lines) {
      this.#lastLineNumber = line.number;
      try {
        this.#processLine(parseDumpLine(line.text), line);
      } catch (error) {
        throw lineError(line.number, error);
      }
    }
    if (this.#pendingSpoolLines.length > 0)
      await this.#spool.appendFile(this.#pendingSpoolLines.splice(0).join(""));
    if (this.#pendingBytes >= FLUSH_THRESHOLD_BYTES) await this.#flushRows();
  }

  /** Checks for any missing data that the dump's own lines reveal, then writes the summary row. */
  async finish(): Promise<void> {
    if (this.#minRecords === undefined) throw invalidArgumentError("the dump is empty.");
    const missingData = this.#describeMissingData(this.#minRecords);
    if (missingData) throw lineError(this.#lastLineNumber, `the dump ends here, but ${missingData}`);
    if (this.firstEntry && this.appliedIndex >= 0 && this.firstEntry.index > this.appliedIndex + 1) {
      const { line, index } = this.firstEntry;
      throw lineError(line, `the log starts at entry ${index}, but the state ends at ${this.appliedIndex}.`);
    }
    const summary = this.#builder.finish({ lastSeq: this.#lastSeq ?? 0, features: this.#features });
    for (const [key, row] of summary) this.#pendingRows.set(key, row);
    await this.#flushRows();
  }

  #describeMissingData(minRecords: number): string | undefined {
    const remedy = "Export it again.";
    if (this.#recordCount < minRecords) {
      return (
        `it has ${this.#recordCount} of the ${minRecords} records that its header counts. ${remedy} ` +
        'If records were removed intentionally, remove "min_records" from the header.'
      );
    }
    if (this.#recordCount < this.#expiryCount) return `it has Expire lines without their records. ${remedy}`;
    if (this.#recordCount > 0 && this.#lastSeq === undefined) return `it has no Sequences line. ${remedy}`;
    if (this.#lastSeq && this.firstEntry && this.appliedIndex < 0) {
      return `no LastApplied line says which log entries its state already holds. ${remedy}`;
    }
    if (this.#committedIndex > Math.max(this.#lastIndex, this.appliedIndex)) {
      return `it lacks entry ${this.#committedIndex}, which was committed. ${remedy}`;
    }
    return undefined;
  }

  #processLine(content: DumpLine, line: Line): void {
    if ((content.kind === "header") !== (this.#minRecords === undefined)) {
      throw invalidArgumentError("a dump has one DataHeader line, its first. Import one whole export.");
    }
    switch (content.kind) {
      case "header":
        this.#minRecords = content.minRecords;
        break;
      case "nodeId":
        this.cluster.nodeId = content.id;
        break;
      case "committed":
        this.#committedIndex = content.index ?? -1;
        break;
      case "entry":
        this.#processEntry(content, line);
        break;
      case "lastSeq":
        this.#lastSeq = content.seq;
        break;
      case "applied":
        this.appliedIndex = content.index;
        break;
      case "membership":
        this.cluster.membership = content.membership;
        break;
      case "node":
        this.cluster.endpoints.set(content.id, content.endpoint);
        break;
      case "record":
        this.#processRecord(content);
        break;
      case "expiry":
        this.#expiryCount++;
        break;
      case "ignored":
    }
  }

  #processEntry({ index, payload }: { index: number; payload: unknown }, { number, text }: Line): void {
    if (this.firstEntry && index !== this.#lastIndex + 1) {
      throw invalidArgumentError(
        `log entry ${index} follows entry ${this.#lastIndex}. Export the dump again.`,
      );
    }
    this.firstEntry ??= { line: number, index };
    this.#lastIndex = index;
    const change = text.includes('"SetFeature"') ? parseFeatureChange(payload) : undefined;
    if (change?.enable) this.#features.add(change.feature);
    else if (change) this.#features.delete(change.feature);
    checkLimit(this.#features.size, "features");
    this.#pendingSpoolLines.push(`${number} ${index} ${text}\n`);
  }

  #processRecord({ key, record }: KeyedRecord): void {
    validateKey(key);
    checkLimit(record.value.length, "valueBytes");
    const rowKey = encodeRecordRowKey(key);
    if (rowKey > this.#highestRowKey) this.#highestRowKey = rowKey;
    else if (this.#pendingRows.has(rowKey) || this.#store.get(rowKey)) {
      throw invalidArgumentError(`the key ${quoteKey(key)} has a record already.`);
    }
    this.#recordCount++;
    for (const [name, row] of this.#builder.add(key, record)) {
      this.#pendingRows.set(name, row);
      this.#pendingBytes += name.length + row.length + ROW_OVERHEAD_BYTES;
    }
  }

  async #flushRows(): Promise<void> {
    await this.#store.write(this.#pendingRows, this.#store.head.checkpoint);
    this.#pendingRows.clear();
    this.#pendingBytes = 0;
  }
}
