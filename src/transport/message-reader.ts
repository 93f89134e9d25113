import type { Readable } from "node:stream";
import pLimit from "p-limit";
import { MetaError } from "../common/errors.ts";
import { createMessageTooLargeError, decompress } from "./decompress.ts";
import { PREFIX_BYTES } from "./message-framing.ts";
import { createArrivalTimeoutError, type AdmissionController } from "./admission/admission-controller.ts";

/**
 * The most that is reserved for a message until more than this has arrived. It exceeds the bytes allowed per call
 * before authentication, so that a length prefix alone cannot exhaust the port's budget.
 */
const INITIAL_RESERVATION_BYTES = 48 * 1024;
/** A few bytes can expand to `maxMessageBytes`, so only one message is decompressed at a time. */
const runExclusively = pLimit(1);
const NO_BYTES = Buffer.alloc(0);

export interface MessageReaderOptions {
  readonly maxMessageBytes: number;
  /** Bounds the size and the arrival time of messages that span several chunks. */
  readonly budget?: AdmissionController | undefined;
  /** The `grpc-encoding` header. */
  readonly encoding?: unknown;
  /** Keeps a message's reservation until `close`. For single-request calls, whose handler starts when the body ends. */
  readonly reservesUntilClose?: boolean;
}

/** A prefix or message that spans several chunks. Chunks are copied, because they pin the socket's read buffer. */
interface PartialItem {
  readonly length: number;
  bytes: Buffer;
  filledBytes: number;
}

/** Splits a gRPC body into messages. The stream is paused while a message waits for `take`. */
export class MessageReader {
  /** Called when `take` or `hasEnded` may give a new result. */
  onReadable: (() => void) | undefined;
  readonly #stream: Readable;
  readonly #options: MessageReaderOptions;
  #chunk: Buffer = NO_BYTES;
  #offset = 0;
  /** The length in the current message's prefix, or `undefined` while that prefix is incomplete. */
  #messageLength: number | undefined;
  #isCompressed = false;
  #partial: PartialItem | undefined;
  #isDecompressing = false;
  #decompressed: Buffer | undefined;
  #reservedBytes = 0;
  #arrivalTimer: NodeJS.Timeout | undefined;
  #isPaused = false;
  #hasBodyEnded = false;
  #endError: Error | undefined;
  #createCloseError: (() => Error) | undefined;

  constructor(stream: Readable, options: MessageReaderOptions) {
    this.#stream = stream;
    this.#options = options;
    stream.on("data", (chunk: Buffer) => this.#onData(chunk));
  }

  /** The body has ended, and `take` has returned every message. */
  get hasEnded(): boolean {
    return this.#hasBodyEnded && !this.#hasUnreadData;
  }

  /** Returns the next message if it is complete. Throws if the body is invalid or the reader is closed. */
  take(): Buffer | undefined {
    if (this.#createCloseError) throw this.#createCloseError();
    if (this.#isDecompressing) return undefined;
    const message = this.#decompressed ?? this.#parseMessage();
    this.#decompressed = undefined;
    if (this.#isPaused && !this.#hasUnreadData) {
      this.#isPaused = false;
      this.#stream.resume();
    }
    if (message || !this.hasEnded) return message;
    if (this.#endError) throw this.#endError;
    if (this.#partial || this.#messageLength !== undefined) {
      throw new MetaError(
        "INVALID_ARGUMENT",
        "the call ended in the middle of a message. Send whole messages.",
      );
    }
    return undefined;
  }

  /** Resolves with the next message, or with `undefined` at the end of the body. Replaces `onReadable`. */
  async read(): Promise<Buffer | undefined> {
    for (;;) {
      const message = this.take();
      if (message || this.hasEnded) return message;
      await new Promise<void>((resolve) => (this.onReadable = resolve));
    }
  }

  /** With `reservesUntilClose`: raises the reservation to `byteCount`, or closes the reader if over budget. */
  reserveHeldBytes(byteCount: number): void {
    try {
      if (!this.#createCloseError) this.#reserve(Math.max(0, byteCount - this.#reservedBytes));
    } catch (error) {
      this.close(() => error as Error);
    }
  }

  /** Marks the end of the body. `take` throws `error` after it has returned the messages that arrived earlier. */
  end(error?: Error): void {
    if (this.#hasBodyEnded) return;
    this.#hasBodyEnded = true;
    this.#endError = error;
    this.onReadable?.();
  }

  /** Discards the rest of the body. `createError` runs only if `take` is called again, which is rare. */
  close(createError: () => Error): void {
    if (this.#createCloseError) return;
    this.#createCloseError = createError;
    this.#chunk = NO_BYTES;
    this.#partial = this.#decompressed = undefined;
    // A message that waits for decompression keeps its reservation.
    if (!this.#isDecompressing) this.#releaseReservation();
    if (this.#isPaused) this.#stream.resume();
    this.onReadable?.();
  }

  get #hasUnreadData(): boolean {
    return this.#offset < this.#chunk.length || this.#isDecompressing || this.#decompressed !== undefined;
  }

  #onData(chunk: Buffer): void {
    if (this.#createCloseError) return;
    this.#chunk = chunk;
    this.#offset = 0;
    this.onReadable?.();
    if (!this.#hasUnreadData) return;
    this.#isPaused = true;
    this.#stream.pause();
  }

  #parseMessage(): Buffer | undefined {
    if (this.#messageLength === undefined) {
      const prefix = this.#readBytes(PREFIX_BYTES);
      if (!prefix) return undefined;
      const { maxMessageBytes } = this.#options;
      this.#isCompressed = prefix[0] !== 0;
      this.#messageLength = prefix.readUInt32BE(1);
      if (this.#messageLength > maxMessageBytes) throw createMessageTooLargeError(maxMessageBytes);
    }
    const message = this.#readBytes(this.#messageLength);
    if (!message) return undefined;
    this.#messageLength = undefined;
    if (this.#isCompressed) {
      this.#reserve(Math.max(0, message.length - this.#reservedBytes));
      void this.#decompress(message);
      return undefined;
    }
    if (!this.#options.reservesUntilClose) this.#releaseReservation();
    return message;
  }

  /** Returns the next `length` bytes once all have arrived. */
  #readBytes(length: number): Buffer | undefined {
    const chunk = this.#chunk;
    if (!this.#partial && this.#offset + length <= chunk.length) {
      const bytes = chunk.subarray(this.#offset, this.#offset + length);
      this.#advance(length);
      return bytes;
    }
    if (chunk.length === 0 && this.#messageLength === undefined) return undefined;

    const partial = (this.#partial ??= { length, bytes: NO_BYTES, filledBytes: 0 });
    const copyLength = Math.min(chunk.length - this.#offset, length - partial.filledBytes);
    if (partial.bytes === NO_BYTES || partial.filledBytes + copyLength > partial.bytes.length)
      this.#grow(partial, copyLength);
    partial.filledBytes += chunk.copy(
      partial.bytes,
      partial.filledBytes,
      this.#offset,
      this.#offset + copyLength,
    );
    this.#advance(copyLength);
    if (partial.filledBytes < length) return undefined;
    this.#partial = undefined;
    return partial.bytes;
  }

  /** Drops `#chunk` as soon as it is consumed, so that an idle stream pins no read buffer. */
  #advance(length: number): void {
    if ((this.#offset += length) < this.#chunk.length) return;
    this.#chunk = NO_BYTES;
    this.#offset = 0;
  }

  #grow(partial: PartialItem, addedBytes: number): void {
    const fitsInitialReservation = partial.filledBytes + addedBytes <= INITIAL_RESERVATION_BYTES;
    const capacity = fitsInitialReservation
      ? Math.min(partial.length, INITIAL_RESERVATION_BYTES)
      : partial.length;
    if (this.#messageLength !== undefined) this.#reserve(capacity - partial.bytes.length);
    const bytes = Buffer.allocUnsafe(capacity);
    partial.bytes.copy(bytes, 0, 0, partial.filledBytes);
    partial.bytes = bytes;
  }

  #reserve(byteCount: number): void {
    const { budget } = this.#options;
    if (!budget) return;
    const error = budget.arrivalBudget.reserve(byteCount);
    if (error) throw error;
    this.#reservedBytes += byteCount;
    const timeoutMs = budget.limits.arrivalTimeoutMs;
    this.#arrivalTimer ??= setTimeout(
      () => this.close(() => createArrivalTimeoutError(timeoutMs)),
      timeoutMs,
    );
  }

  #releaseReservation(): void {
    if (!this.#arrivalTimer) return;
    clearTimeout(this.#arrivalTimer);
    this.#arrivalTimer = undefined;
    this.#options.budget?.arrivalBudget.release(this.#reservedBytes);
    this.#reservedBytes = 0;
  }

  async #decompress(message: Buffer): Promise<void> {
    const { encoding, maxMessageBytes, reservesUntilClose } = this.#options;
    this.#isDecompressing = true;
    try {
      const decompressed = await runExclusively(() =>
        this.#createCloseError ? undefined : decompress(message, encoding, maxMessageBytes),
      );
      if (this.#createCloseError || !decompressed) return;
      // Otherwise each call that never ends its body could hold `maxMessageBytes` by sending a few compressed bytes.
      if (reservesUntilClose) this.#reserve(Math.max(0, decompressed.length - this.#reservedBytes));
      this.#decompressed = decompressed;
    } catch (error) {
      this.close(() => error as Error);
    } finally {
      this.#isDecompressing = false;
      if (this.#createCloseError || !reservesUntilClose) this.#releaseReservation();
    }
    this.onReadable?.();
  }
}
