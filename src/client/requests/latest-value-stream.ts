import { isDeepStrictEqual } from "node:util";
import { MetaError } from "../../common/errors.ts";
import type { SuccessResponseBody, RequestBody } from "../../pipeline/messages.ts";
import type { RequestContext } from "./request-context.ts";
import { ResponseStream } from "./response-stream.ts";

/**
 * Yields the current value, and again after each change. Like a watch, the stream survives outages and ends without an
 * error when its signal aborts.
 */
export class LatestValueStream<Item> extends ResponseStream<Item> {
  readonly #body: RequestBody;
  readonly #interpret: (response: SuccessResponseBody) => Item;
  #lastResponse: SuccessResponseBody | undefined;
  #cancellationError: MetaError | undefined;

  constructor(
    context: RequestContext,
    body: RequestBody,
    interpret: (response: SuccessResponseBody) => Item,
  ) {
    super(context);
    this.#body = body;
    this.#interpret = interpret;
  }

  get routingMode(): "unary" | "streaming" {
    return this.#lastResponse ? "streaming" : "unary";
  }

  async readFirst(): Promise<Item> {
    const { done, value } = await this.next();
    this.stop(undefined);
    if (done) throw this.#cancellationError ?? new MetaError("CANCELLED", "the call was stopped.");
    return value;
  }

  override onAborted(error: MetaError): void {
    if (error.code === "CANCELLED") this.#cancellationError = error;
    this.stop(this.#cancellationError ? undefined : error);
  }

  protected buildBody(): RequestBody {
    return this.#body;
  }

  protected readItems(response: SuccessResponseBody): Item[] {
    // Every attempt starts with the current value, which the previous attempt may already have delivered.
    const isDuplicate = isDeepStrictEqual({ ...response, ids: [] }, { ...this.#lastResponse, ids: [] });
    this.deadlineMs = Infinity;
    this.#lastResponse = response;
    return isDuplicate ? [] : [this.#interpret(response)];
  }
}
