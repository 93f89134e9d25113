/** Each block of an `.ldb` file has a checksum, but the binding has no option that makes LevelDB verify it. */
import { closeSync, fstatSync, openSync, readSync } from "node:fs";
import { corruptionError, isNotFoundError } from "../../errors.ts";
import { LevelDbFieldReader, computeMaskedCrc } from "./coding.ts";
import { readIndexBlock, readBlockHandle, type BlockHandle } from "./table-block.ts";

export const FOOTER_BYTES = 48;
const MAGIC = 0xdb4775248b80fb57n;
/** compression:u8 crc:u32 */
const BLOCK_TRAILER_BYTES = 5;
const READ_AHEAD_BYTES = 1 << 20;

/**
 * Always checks the index and the Bloom filter: corruption there hides a key from `get` but not from a scan, so no
 * later check would detect it. Throws DATA_DAMAGED. The table must be uncompressed.
 */
export function checkTable(path: string, size: number, checksDataBlocks: boolean): void {
  const descriptor = openTable(path);
  let window = Buffer.alloc(0);
  let windowStart = 0;

  function readBytes(offset: number, length: number): Buffer {
    if (offset + length > size) throw corruptionError(`${path} has a damaged footer`);
    if (offset < windowStart || offset + length > windowStart + window.length) {
      window = Buffer.allocUnsafe(Math.min(size - offset, Math.max(length, READ_AHEAD_BYTES)));
      windowStart = offset;
      readSync(descriptor, window, 0, window.length, offset);
    }
    return window.subarray(offset - windowStart, offset - windowStart + length);
  }

  function readVerifiedBlock({ offset, length }: BlockHandle): Buffer {
    const block = readBytes(offset, length + BLOCK_TRAILER_BYTES);
    if (computeMaskedCrc(block.subarray(0, length + 1)) !== block.readUInt32LE(length + 1)) {
      throw corruptionError(`${path} is damaged in the block at byte ${offset}`);
    }
    return block.subarray(0, length);
  }

  try {
    const actualSize = fstatSync(descriptor).size;
    if (actualSize !== size) throw corruptionError(`${path} holds ${actualSize} bytes instead of ${size}`);
    const footer = readBytes(size - FOOTER_BYTES, FOOTER_BYTES);
    if (footer.readBigUInt64LE(FOOTER_BYTES - 8) !== MAGIC)
      throw corruptionError(`${path} has a damaged footer`);
    const fields = new LevelDbFieldReader(footer);
    const filterIndex = readVerifiedBlock(readBlockHandle(fields));
    const dataIndex = readVerifiedBlock(readBlockHandle(fields));
    for (const handle of readIndexBlock(filterIndex)) readVerifiedBlock(handle);
    if (checksDataBlocks) for (const handle of readIndexBlock(dataIndex)) readVerifiedBlock(handle);
  } catch (error) {
    throw error instanceof RangeError ? corruptionError(`${path} has a damaged footer`) : error;
  } finally {
    closeSync(descriptor);
  }
}

function openTable(path: string): number {
  try {
    return openSync(path, "r");
  } catch (error) {
    throw isNotFoundError(error) ? corruptionError(`${path} is missing`) : error;
  }
}
