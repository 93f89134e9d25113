/** A table's block is (sharedLength unsharedLength valueLength keySuffix value)* restart:u32* restartCount:u32. */
import { LevelDbFieldReader } from "./coding.ts";

export interface BlockHandle {
  readonly offset: number;
  readonly length: number;
}

export function readBlockHandle(fields: LevelDbFieldReader): BlockHandle {
  return { offset: fields.readVarint(), length: fields.readVarint() };
}

/** Throws a RangeError if the block is malformed. */
export function* readBlockEntries(block: Buffer): Generator<{ key: Buffer; value: Buffer }> {
  const entryBytes = block.length - 4 * (block.readUInt32LE(block.length - 4) + 1);
  if (block.readUInt32LE(entryBytes) !== 0) throw new RangeError("a block does not start at its first entry");
  const fields = new LevelDbFieldReader(block.subarray(0, entryBytes));
  for (let key = Buffer.alloc(0); !fields.isAtEnd;) {
    const [sharedLength, unsharedLength, valueLength] = [
      fields.readVarint(),
      fields.readVarint(),
      fields.readVarint(),
    ];
    key = Buffer.concat([key.subarray(0, sharedLength), fields.readBytes(unsharedLength)]);
    yield { key, value: fields.readBytes(valueLength) };
  }
}

/** Yields the handles in an index block. Each `key` is an upper bound on the keys in its block. */
export function* readIndexBlock(index: Buffer): Generator<BlockHandle & { key: Buffer }> {
  for (const { key, value } of readBlockEntries(index))
    yield { key, ...readBlockHandle(new LevelDbFieldReader(value)) };
}
