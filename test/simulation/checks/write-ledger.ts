import { decodeWriteRequest } from "../../../src/protocol/codec/decode-commands.ts";
import { encodeResults } from "../../../src/protocol/codec/result-codec.ts";
import type { CommandResult } from "../../../src/protocol/results.ts";
import { getAncestorAt } from "./entry-tree.ts";
import type { AppliedEntry } from "./reference-state.ts";
import { Violation } from "./violation.ts";

interface WriteRecord {
  /** The error code that told the client that the write had no effect. */
  rejectionCode?: string;
  applied?: { readonly appliedEntry: AppliedEntry; readonly results: readonly CommandResult[] };
}

/**
 * Compares the response to each write with the committed log. `ConsensusChecker` verifies that committed entries stay
 * committed, so a write that is in the log when it is acknowledged is never lost.
 */
export class WriteLedger {
  readonly #writes = new Map<string, WriteRecord>();

  /** Returns an id that the write must carry in `author.address`. */
  registerWrite(): string {
    const writeId = `write-${this.#writes.size + 1}`;
    this.#writes.set(writeId, {});
    return writeId;
  }

  recordApplied(writeRequest: Buffer, results: readonly CommandResult[], appliedEntry: AppliedEntry): void {
    const writeId = decodeWriteRequest(writeRequest).author.address;
    const write = this.#writes.get(writeId);
    if (!write) return;
    const firstEntry = write.applied?.appliedEntry.entry;
    if (firstEntry && getAncestorAt(appliedEntry.entry, firstEntry.index) === firstEntry) {
      throw new Violation(
        "WriteAppliedTwice",
        `${writeId} is in entries ${firstEntry.index} and ${appliedEntry.entry.index}`,
      );
    }
    write.applied = { appliedEntry, results };
    checkRejectedWriteNotApplied(writeId, write);
  }

  recordAcknowledged(writeId: string, results: readonly CommandResult[]): AppliedEntry {
    const { applied } = this.#writes.get(writeId)!;
    if (!applied) throw new Violation("AcknowledgedWriteLost", `${writeId} is in no committed entry`);
    if (!encodeResults(results).equals(encodeResults(applied.results))) {
      throw new Violation(
        "WrongResult",
        `${writeId} returned a result that differs from its result in entry ${applied.appliedEntry.entry.index}`,
      );
    }
    return applied.appliedEntry;
  }

  recordRejected(writeId: string, code: string): void {
    const write = this.#writes.get(writeId)!;
    write.rejectionCode = code;
    checkRejectedWriteNotApplied(writeId, write);
  }
}

function checkRejectedWriteNotApplied(writeId: string, { rejectionCode, applied }: WriteRecord): void {
  if (rejectionCode === undefined || !applied) return;
  const { index } = applied.appliedEntry.entry;
  throw new Violation(
    "RejectedWriteApplied",
    `${writeId} was rejected with ${rejectionCode}, but is in entry ${index}`,
  );
}
