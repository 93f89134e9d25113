import { crc32c } from "node:zlib";

/** LevelDB's checksum: a CRC-32C, rotated and offset. */
export function computeMaskedCrc(bytes: Buffer): number {
  const crc = crc32c(bytes);
  return (((crc >>> 15) | (crc << 17)) + 0xa282ead8) >>> 0;
}

/** Reads LevelDB's variable-length fields. Throws a RangeError past the end. */
export class LevelDbFieldReader {
  readonly #bytes: Buffer;
  #offset = 0;

  constructor(bytes: Buffer) {
    this.#bytes = bytes;
  }

  get isAtEnd(): boolean {
    return this.#offset >= this.#bytes.length;
  }

  readVarint(): number {
    let value = 0;
    for (let scale = 1; ; scale *= 128) {
      const byte = this.#bytes.readUInt8(this.#offset++);
      value += (byte & 127) * scale;
      if (byte < 128) return value;
    }
  }

  readBytes(length: number): Buffer {
    if (this.#offset + length > this.#bytes.length) throw new RangeError("a field runs past the end");
    return this.#bytes.subarray(this.#offset, (this.#offset += length));
  }

  skip(length: number): void {
    this.#offset += length;
  }
}
