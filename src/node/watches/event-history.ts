import { assertDefined } from "../../common/assert.ts";
import { Queue } from "../../common/queue.ts";
import type { Key, KeyRange } from "../../protocol/key.ts";

/** The fields of a `Change` that the watch history stores. */
export interface WatchEvent {
  readonly key: Key;
  readonly current: { readonly seq: number; readonly value: Buffer } | undefined;
}

/** The byte range that the events of the log entry at `index` occupy in the ring buffer. */
interface EntrySpan {
  readonly index: number;
  readonly start: number;
  readonly end: number;
}

/** An event is stored as its key length (4 bytes), value length (4) and seq (8), then the key and the value. */
const HEADER_BYTES = 16;
const DELETED_VALUE_LENGTH = -1;
/** The minimum size reserved for an entry, so that the buffer's capacity also bounds the number of spans. */
const MIN_SPAN_BYTES = 256;

/**
 * The history of recent changes. Every member records every put here, so the events are packed into one `Buffer`, whose
 * contents the garbage collector does not scan.
 */
export class EventRingBuffer {
  readonly #ring: Buffer;
  readonly #dataView: DataView;
  #spans = new Queue<EntrySpan>();
  #writeOffset = 0;
  #startsAfter = 0;

  constructor(capacityBytes: number) {
    // Pages that were never written use no physical memory, so an idle member does not use the whole capacity.
    this.#ring = Buffer.allocUnsafeSlow(capacityBytes);
    this.#dataView = new DataView(this.#ring.buffer);
  }

  /** The buffer contains every change of the log entries after this index. */
  get startsAfter(): number {
    return this.#startsAfter;
  }

  reset(index: number): void {
    this.#spans = new Queue();
    this.#writeOffset = 0;
    this.#startsAfter = index;
  }

  append(index: number, events: readonly WatchEvent[]): void {
    let bytes = 0;
    for (const { key, current } of events) bytes += HEADER_BYTES + key.length + (current?.value.length ?? 0);
    bytes = Math.max(bytes, MIN_SPAN_BYTES);
    if (bytes > this.#ring.length) return this.reset(index);

    const ring = this.#ring;
    const dataView = this.#dataView;
    const start = this.#allocate(bytes);
    let offset = start;
    for (const { key, current } of events) {
      dataView.setUint32(offset, key.length, true);
      dataView.setInt32(offset + 4, current ? current.value.length : DELETED_VALUE_LENGTH, true);
      dataView.setFloat64(offset + 8, current ? current.seq : 0, true);
      offset += HEADER_BYTES;
      // For keys of typical length, this loop is faster than a call to `Buffer.write`.
      for (let keyOffset = 0; keyOffset < key.length; keyOffset++) ring[offset++] = key.charCodeAt(keyOffset);
      if (!current) continue;
      ring.set(current.value, offset);
      offset += current.value.length;
    }
    this.#spans.push({ index, start, end: offset });
  }

  /**
   * Returns the events in `range` of the entries after `afterIndex`, which must be at least `startsAfter`. Stops at the
   * end of the entry in which the scanned size reaches `budgetBytes`. `through` is the index of the last scanned entry,
   * or undefined if there was none. The values alias the buffer, so a later `append` overwrites them.
   */
  read(
    afterIndex: number,
    range: KeyRange,
    budgetBytes: number,
  ): { events: WatchEvent[]; through: number | undefined } {
    const events: WatchEvent[] = [];
    let through: number | undefined;
    for (
      let spanIndex = this.#findFirstSpanAfter(afterIndex), scannedBytes = 0;
      scannedBytes < budgetBytes;
      spanIndex++
    ) {
      const span = this.#spans.at(spanIndex);
      if (!span) break;
      this.#decodeSpan(span, range, events);
      scannedBytes += span.end - span.start;
      through = span.index;
    }
    return { events, through };
  }

  #decodeSpan(span: EntrySpan, range: KeyRange, events: WatchEvent[]): void {
    for (let offset = span.start; offset < span.end;) {
      const keyEnd = offset + HEADER_BYTES + this.#dataView.getUint32(offset, true);
      const valueLength = this.#dataView.getInt32(offset + 4, true);
      const end = keyEnd + Math.max(valueLength, 0);
      const key = this.#ring.toString("latin1", offset + HEADER_BYTES, keyEnd) as Key;
      if (key >= range.start && key < range.end) {
        const current =
          valueLength === DELETED_VALUE_LENGTH
            ? undefined
            : { seq: this.#dataView.getFloat64(offset + 8, true), value: this.#ring.subarray(keyEnd, end) };
        events.push({ key, current });
      }
      offset = end;
    }
  }

  #findFirstSpanAfter(index: number): number {
    let low = 0;
    for (let high = this.#spans.length; low < high;) {
      const middle = (low + high) >> 1;
      if (assertDefined(this.#spans.at(middle), "a span").index > index) high = middle;
      else low = middle + 1;
    }
    return low;
  }

  #allocate(bytes: number): number {
    if (this.#writeOffset + bytes > this.#ring.length) {
      this.#evictUpTo(this.#ring.length);
      this.#writeOffset = 0;
    }
    const start = this.#writeOffset;
    this.#evictUpTo(start + bytes);
    this.#writeOffset += bytes;
    return start;
  }

  /** Evicts the entries that start in [`#writeOffset`, `end`). The oldest entries always follow `#writeOffset`. */
  #evictUpTo(end: number): void {
    for (let oldest = this.#spans.at(0); oldest; oldest = this.#spans.at(0)) {
      if (oldest.start < this.#writeOffset || oldest.start >= end) return;
      this.#startsAfter = oldest.index;
      this.#spans.shift();
    }
  }
}
