import type { SuccessResponseBody, Position, RequestBody } from "../../pipeline/messages.ts";
import { decodePage } from "../../pipeline/page.ts";
import { type Entry, type ReadOptions, validateKeyText, checkInteger } from "../options.ts";
import { expectKind } from "./unary-request.ts";
import type { RequestContext } from "./request-context.ts";
import { ResponseStream } from "./response-stream.ts";

/** `timeoutMs` bounds each wait for more records, not the whole list. */
export interface ListOptions extends ReadOptions {
  readonly limit?: number | undefined;
  /** Skips this key and all keys that sort before it. */
  readonly startAfter?: string | undefined;
}

export interface Listing extends AsyncIterableIterator<Entry, undefined> {
  /** Collects all remaining records. */
  toArray(): Promise<Entry[]>;
}

export function openList(context: RequestContext, prefix: string, options: ListOptions = {}): Listing {
  return new ListStream(context, prefix, options).open(options, () => {
    validateKeyText(prefix);
    if (options.startAfter !== undefined) validateKeyText(options.startAfter);
    if (options.limit !== undefined) checkInteger(options.limit, "limit");
  });
}

const createEntry = (key: string, seq: number, value: Buffer): Entry => ({ key, value, seq });

class ListStream extends ResponseStream<Entry> implements Listing {
  readonly #prefix: string;
  readonly #local: boolean;
  #startAfter: string | undefined;
  #limit: number | undefined;
  #position: Position | null = null;
  #hasRecords = false;

  constructor(context: RequestContext, prefix: string, { local = false, startAfter, limit }: ListOptions) {
    super(context);
    this.#prefix = prefix;
    this.#local = local;
    this.#startAfter = startAfter;
    this.#limit = limit;
  }

  /** Sticky after the first page, because only the member that sent it is sure to have the same snapshot. */
  get routingMode(): "unary" | "sticky" {
    return this.#hasRecords ? "sticky" : "unary";
  }

  toArray(): Promise<Entry[]> {
    return Array.fromAsync(this);
  }

  protected buildBody(): RequestBody {
    const list = {
      prefix: this.#prefix,
      local: this.#local,
      startAfter: this.#startAfter,
      limit: this.#limit,
      unchangedSince: this.#hasRecords ? this.#position : null,
    };
    return { kind: "list", list };
  }

  protected readItems(response: SuccessResponseBody): Entry[] {
    if (response.kind === "started") {
      this.#position = response.started;
      return [];
    }
    const { items, through } = decodePage(expectKind(response, "page").page, createEntry);
    this.deadlineMs = Infinity;
    this.#hasRecords = true;
    this.#startAfter = items.at(-1)?.key ?? this.#startAfter;
    if (this.#limit !== undefined) this.#limit -= items.length;
    if (through !== undefined) this.finish();
    return items;
  }

  protected override onBufferEmpty(): void {
    if (this.#hasRecords) this.context.calls.restartTimeout(this);
  }
}
