import { LevelDbFieldReader } from "../../storage/leveldb/format/coding.ts";
import {
  readIndexBlock,
  readBlockEntries,
  readBlockHandle,
} from "../../storage/leveldb/format/table-block.ts";
import { FOOTER_BYTES } from "../../storage/leveldb/format/table-file.ts";

/** A stored key ends in kind:u8 sequence:u56, and the kind is 0 or 1. */
const TAG_BYTES = 8;

/**
 * Empties each block of `table` that has out-of-order keys, because LevelDB aborts the process when it merges such
 * keys. The other blocks are kept, since the record checksums distinguish intact records from corrupt ones.
 */
export function clearUnsortedBlocks(table: Buffer): void {
  let lastKey: Buffer | undefined;
  ignoreRangeError(() => {
    const footer = new LevelDbFieldReader(table.subarray(-FOOTER_BYTES));
    readBlockHandle(footer);
    const index = readBlockHandle(footer);
    for (const { key, offset, length } of readIndexBlock(
      table.subarray(index.offset, index.offset + index.length),
    )) {
      const end = offset + length;
      const lastInBlock = ignoreRangeError(() =>
        getLastKeyIfOrdered(table.subarray(offset, end), lastKey, key),
      );
      // A block without restart points has no entries. The byte after a block is its compression type (0: none).
      table.fill(0, lastInBlock ? end : end - 4, end + 1);
      lastKey = lastInBlock ?? lastKey;
    }
  });
}

function getLastKeyIfOrdered(
  block: Buffer,
  lowerBound: Buffer | undefined,
  upperBound: Buffer,
): Buffer | undefined {
  let lastKey = lowerBound;
  for (const { key } of readBlockEntries(block)) {
    const isInOrder = (!lastKey || compareKeys(lastKey, key) < 0) && compareKeys(key, upperBound) <= 0;
    if (!isInOrder || key.readUInt8(key.length - TAG_BYTES) > 1) return undefined;
    lastKey = key;
  }
  return lastKey;
}

/** Orders by user key, then by descending sequence number. */
function compareKeys(a: Buffer, b: Buffer): number {
  const readTag = (key: Buffer) => key.readBigUInt64LE(key.length - TAG_BYTES);
  return a.subarray(0, -TAG_BYTES).compare(b.subarray(0, -TAG_BYTES)) || Number(readTag(b) - readTag(a));
}

function ignoreRangeError<T>(read: () => T): T | undefined {
  try {
    return read();
  } catch (error) {
    if (error instanceof RangeError) return undefined;
    throw error;
  }
}
