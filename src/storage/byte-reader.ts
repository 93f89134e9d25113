/** Reads exact byte counts from a stream, regardless of its chunk boundaries. */
export class ByteReader {
  readonly #chunks: AsyncIterator<Buffer>;
  #remainder: Buffer = Buffer.alloc(0);
  /** The number of bytes returned so far. */
  position = 0;

  constructor(chunks: AsyncIterable<Buffer>) {
    this.#chunks = chunks[Symbol.asyncIterator]();
  }

  /** Returns fewer than `length` bytes only at the end of the stream. */
  async read(length: number): Promise<Buffer> {
    const parts: Buffer[] = [];
    let remainingBytes = length;
    while (remainingBytes > 0) {
      if (this.#remainder.length === 0) {
        const next = await this.#chunks.next();
        if (next.done) break;
        this.#remainder = next.value;
      }
      const part = this.#remainder.subarray(0, remainingBytes);
      this.#remainder = this.#remainder.subarray(part.length);
      parts.push(part);
      remainingBytes -= part.length;
    }
    this.position += length - remainingBytes;
    return parts.length === 1 && parts[0] ? parts[0] : Buffer.concat(parts);
  }

  async close(): Promise<void> {
    await this.#chunks.return?.();
  }
}
