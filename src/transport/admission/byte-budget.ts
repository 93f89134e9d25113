import { MetaError } from "../../common/errors.ts";

/** Limits the total size of concurrent reservations. */
export class ByteBudget {
  #availableBytes: number;
  readonly #errorMessage: string;

  constructor(limitBytes: number, errorMessage: string) {
    this.#availableBytes = limitBytes;
    this.#errorMessage = errorMessage;
  }

  /** Reserves `byteCount` until `release`, or returns an OVERLOADED error if the total would exceed `limitBytes`. */
  reserve(byteCount: number): MetaError | undefined {
    if (byteCount > this.#availableBytes) return new MetaError("OVERLOADED", this.#errorMessage);
    this.#availableBytes -= byteCount;
    return undefined;
  }

  release(byteCount: number): void {
    this.#availableBytes += byteCount;
  }
}
