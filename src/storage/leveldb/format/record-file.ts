/** LevelDB's `.log` and `MANIFEST` files: records split into checksummed fragments, in blocks of 32 KiB. */
import { corruptionError } from "../../errors.ts";
import { computeMaskedCrc } from "./coding.ts";

const BLOCK_BYTES = 32 * 1024;
/** crc:u32 length:u16 kind:u8 */
const HEADER_BYTES = 7;
const [FULL, FIRST, MIDDLE, LAST] = [1, 2, 3, 4];

export interface RecordFile {
  /** Each record is a list of fragments. */
  readonly records: Buffer[][];
  /** The end offset of the last complete record. Any bytes after it are a torn write. */
  readonly intactBytes: number;
}

/**
 * Every write is synced before the next one starts, so a power loss can tear only the last record. An invalid fragment
 * that is followed by the start of another record is therefore corruption, and throws DATA_DAMAGED.
 */
export function readRecordFile(
  path: string,
  bytes: Buffer,
  isPlausibleSuccessor: (start: Buffer, records: readonly Buffer[][]) => boolean = () => true,
): RecordFile {
  const records: Buffer[][] = [];
  let fragments: Buffer[] = [];
  let intactBytes = 0;
  let offset = 0;
  while (offset < bytes.length) {
    const remainingInBlock = BLOCK_BYTES - (offset % BLOCK_BYTES);
    if (remainingInBlock < HEADER_BYTES) offset += remainingInBlock;
    const inRecord = fragments.length > 0;
    const body = inRecord
      ? readFragment(bytes, offset, MIDDLE, LAST)
      : readFragment(bytes, offset, FULL, FIRST);
    if (!body) break;
    const kind = bytes[offset + HEADER_BYTES - 1];
    fragments.push(body);
    offset += HEADER_BYTES + body.length;
    if (kind === FULL || kind === LAST) {
      records.push(fragments);
      fragments = [];
      intactBytes = offset;
    }
  }
  for (let laterOffset = offset; laterOffset < bytes.length; laterOffset++) {
    const start = readFragment(bytes, laterOffset, FULL, FIRST);
    if (start && isPlausibleSuccessor(start, records)) {
      throw corruptionError(`${path} is damaged at byte ${offset}, before writes that were synced later`);
    }
  }
  return { records, intactBytes };
}

function readFragment(bytes: Buffer, offset: number, kind: number, otherKind: number): Buffer | undefined {
  const bodyStart = offset + HEADER_BYTES;
  const foundKind = bytes[bodyStart - 1];
  if (foundKind !== kind && foundKind !== otherKind) return undefined;
  const end = bodyStart + bytes.readUInt16LE(offset + 4);
  const blockEnd = offset - (offset % BLOCK_BYTES) + BLOCK_BYTES;
  const fillsBlock = foundKind === FIRST || foundKind === MIDDLE;
  if (end > bytes.length || (fillsBlock ? end !== blockEnd : end > blockEnd)) return undefined;
  if (computeMaskedCrc(bytes.subarray(bodyStart - 1, end)) !== bytes.readUInt32LE(offset)) return undefined;
  return bytes.subarray(bodyStart, end);
}

/** The sequence numbers of the operations in a `.log` file. `end` is exclusive. */
export interface SequenceRange {
  readonly start: bigint;
  readonly end: bigint;
}

/** Checks a `.log` file, whose records are write batches that begin with sequence:u64 count:u32. */
export function checkWriteAheadLog(path: string, bytes: Buffer): SequenceRange | undefined {
  // A stored value may itself look like a record. A real record has a higher sequence number than the previous record,
  // by less than the file size, because each operation takes at least one byte.
  const { records } = readRecordFile(path, bytes, (start, earlierRecords) => {
    const previous = earlierRecords.at(-1);
    if (start.length < 8) return false;
    if (!previous) return true;
    const distance = start.readBigUInt64LE() - readSequenceRange(previous).start;
    return distance > 0 && distance < bytes.length;
  });
  const [first, last] = [records[0], records.at(-1)];
  return first && last && { start: readSequenceRange(first).start, end: readSequenceRange(last).end };
}

function readSequenceRange(batch: Buffer[]): SequenceRange {
  const header = Buffer.concat(batch, 12);
  const start = header.readBigUInt64LE();
  return { start, end: start + BigInt(header.readUInt32LE(8)) };
}
