import type { MetaError } from "../../common/errors.ts";
import type { SuccessResponseBody, Position, RequestBody } from "../../pipeline/messages.ts";
import { decodePage } from "../../pipeline/page.ts";
import { type CallOptions, invalidArgumentError, validateKeyText } from "../options.ts";
import type { RequestContext } from "./request-context.ts";
import { ResponseStream } from "./response-stream.ts";
import type { WriteBatcher } from "./write-batcher.ts";

/** `timeoutMs` bounds only the start. The watch then survives any outage, and `signal` ends it without an error. */
export interface WatchOptions extends CallOptions {
  /** Start with `resync` and the current records. */
  readonly initial?: boolean | undefined;
  /** Start after the event that had this `position`. */
  readonly after?: string | undefined;
  /** Watch only the key that equals the prefix. */
  readonly exact?: boolean | undefined;
}

export type WatchEvent = (
  | { readonly type: "put"; readonly key: string; readonly value: Buffer; readonly seq: number }
  | { readonly type: "delete"; readonly key: string }
  /** Discard any cached state of the range: its current records follow, as puts. */
  | { readonly type: "resync" }
) & {
  /** Set if the events so far produce a state that the cluster really had, so never within a transaction. */
  readonly position?: string;
};

export interface Watch extends AsyncIterableIterator<WatchEvent, undefined> {
  /** Resolves once the watch is guaranteed to see all later writes of other clients. */
  readonly ready: Promise<void>;
}

export function openWatch(
  context: RequestContext,
  writer: WriteBatcher,
  prefix: string,
  options: WatchOptions = {},
): Watch {
  const watch = new WatchStream(context, prefix, options);
  // Block later writes until the watch is ready, so that `watch(); put()` sees the put without an `await`.
  const unblockWrites = writer.blockLaterWrites();
  watch.ready.then(unblockWrites, unblockWrites);
  return watch.open(options, () => {
    validateKeyText(prefix);
    if (options.after !== undefined) watch.position = parsePosition(options.after);
  });
}

interface DecodedPage {
  readonly events: readonly WatchEvent[];
  readonly through: number | undefined;
}

/** Caches decoded pages: the watches of one range receive the same response object, and share its events. */
const decodedPages = new WeakMap<SuccessResponseBody, DecodedPage>();

class WatchStream extends ResponseStream<WatchEvent> implements Watch {
  /** All events up to and including this position have been received. */
  position: Position | null = null;

  readonly #prefix: string;
  readonly #options: WatchOptions;
  readonly #ready: PromiseWithResolvers<void> = Promise.withResolvers();
  #isStarted = false;
  /** The number of events received after `position`. The member sends them again when the watch resumes. */
  #eventsAfterPosition = 0;
  #eventsToSkip = 0;
  /** Set during a resync. `pendingEvent` is withheld, because the last event must carry the position. */
  #resync: { readonly position: Position; pendingEvent: WatchEvent } | undefined;
  #needsResync: boolean;

  constructor(context: RequestContext, prefix: string, options: WatchOptions) {
    super(context);
    this.#prefix = prefix;
    this.#options = options;
    this.#needsResync = options.initial ?? false;
  }

  get routingMode(): "unary" | "streaming" {
    return this.#isStarted ? "streaming" : "unary";
  }

  get ready(): Promise<void> {
    return this.#ready.promise;
  }

  override onAborted(error: MetaError): void {
    this.#ready.reject(error);
    this.stop(error.code === "CANCELLED" ? undefined : error);
  }

  protected override finish(error?: Error): void {
    if (error) this.#ready.reject(error);
    else this.#ready.resolve();
    super.finish(error);
  }

  protected buildBody(): RequestBody {
    this.#resync = undefined;
    this.#eventsToSkip = this.#eventsAfterPosition;
    const { exact = false } = this.#options;
    return {
      kind: "watch",
      watch: { prefix: this.#prefix, exact, after: this.position, initial: this.#needsResync },
    };
  }

  protected readItems(response: SuccessResponseBody): readonly WatchEvent[] {
    switch (response.kind) {
      case "page":
        return this.#resync ? this.#readRecords(response.page, this.#resync) : this.#readChanges(response);
      case "started":
        this.position = response.started;
        this.#markStarted();
        break;
      case "resync":
        this.position = null;
        this.#needsResync = true;
        this.#eventsAfterPosition = this.#eventsToSkip = 0;
        this.#resync = { position: response.resync, pendingEvent: { type: "resync" } };
        this.#markStarted();
        break;
      case "progress":
        this.#advancePosition(response.progress);
        break;
      default:
    }
    return [];
  }

  #markStarted(): void {
    this.#isStarted = true;
    this.deadlineMs = Infinity;
    this.#ready.resolve();
  }

  #readRecords(
    page: Buffer,
    resync: { readonly position: Position; pendingEvent: WatchEvent },
  ): WatchEvent[] {
    const { items, through } = decodePage(page, createEvent);
    items.unshift(resync.pendingEvent);
    if (through === undefined) resync.pendingEvent = items.pop() ?? resync.pendingEvent;
    else {
      setLastEventPosition(items, resync.position);
      this.position = resync.position;
      this.#resync = undefined;
    }
    return items;
  }

  #readChanges(response: Extract<SuccessResponseBody, { kind: "page" }>): readonly WatchEvent[] {
    const decodedPage = decodedPages.getOrInsertComputed(response, () => {
      const { items, through } = decodePage(response.page, createEvent);
      if (through !== undefined && this.position)
        setLastEventPosition(items, { ...this.position, index: through });
      return { events: items, through };
    });
    const skippedCount = Math.min(this.#eventsToSkip, decodedPage.events.length);
    const events = skippedCount === 0 ? decodedPage.events : decodedPage.events.slice(skippedCount);
    this.#eventsToSkip -= skippedCount;
    if (decodedPage.through === undefined) this.#eventsAfterPosition += events.length;
    else {
      // A resumed watch may have different page boundaries than the previous attempt.
      this.#eventsAfterPosition = this.#eventsToSkip;
      this.#advancePosition(decodedPage.through);
    }
    return events;
  }

  #advancePosition(index: number): void {
    if (!this.position || index <= this.position.index) return;
    this.position = { clusterId: this.position.clusterId, epoch: this.position.epoch, index };
  }
}

function createEvent(key: string, seq: number, value: Buffer): WatchEvent {
  return seq === 0 ? { type: "delete", key } : { type: "put", key, value, seq };
}

function setLastEventPosition(events: WatchEvent[], { clusterId, epoch, index }: Position): void {
  const last = events.pop();
  if (last) events.push({ ...last, position: `${clusterId}:${epoch}:${index}` });
}

function parsePosition(text: string): Position {
  const [, clusterId, epoch, index] = /^(.+):(\d{1,16}):(\d{1,16})$/.exec(text.trim()) ?? [];
  if (clusterId === undefined)
    throw invalidArgumentError(`${JSON.stringify(text)} is not the position of a watch event.`);
  return { clusterId, epoch: Number(epoch), index: Number(index) };
}
