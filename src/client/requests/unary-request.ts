import { MetaError } from "../../common/errors.ts";
import type { Command } from "../../protocol/commands.ts";
import { encodeCommand } from "../../protocol/codec/encode-commands.ts";
import type { SuccessResponseBody, RequestBody } from "../../pipeline/messages.ts";
import { decodeResults } from "../../protocol/codec/result-codec.ts";
import type { CommandResult } from "../../protocol/results.ts";
import type { CallOptions } from "../options.ts";
import { isRetryable, type RetryableRequest, type RoutingMode } from "../routing/dispatcher.ts";
import { PendingCall, outcomeUnknownError } from "./call-tracker.ts";
import type { RequestContext } from "./request-context.ts";

/** A request with one response. A sticky request is not retried once it may have taken effect. */
class UnaryRequest extends PendingCall implements RetryableRequest {
  readonly routingMode: RoutingMode;
  readonly response = Promise.withResolvers<SuccessResponseBody>();
  readonly #context: RequestContext;
  readonly #body: RequestBody;
  #isInFlight = false;

  constructor(context: RequestContext, body: RequestBody, routingMode: RoutingMode) {
    super();
    this.routingMode = routingMode;
    this.#context = context;
    this.#body = body;
  }

  buildRequest(): RequestBody {
    this.#isInFlight = true;
    return this.#body;
  }

  onResponse(response: SuccessResponseBody): boolean {
    this.#context.calls.close(this);
    this.response.resolve(response);
    return true;
  }

  onError(error: MetaError): boolean {
    this.#isInFlight = false;
    if (isRetryable(error) && (this.routingMode !== "sticky" || error.code !== "OUTCOME_UNKNOWN"))
      return true;
    this.#context.calls.close(this);
    this.response.reject(error);
    return false;
  }

  onAborted(error: MetaError): void {
    this.#context.dispatcher.cancel(this);
    this.response.reject(
      this.routingMode === "sticky" && this.#isInFlight ? outcomeUnknownError(error) : error,
    );
  }
}

interface UnaryRequestOptions extends CallOptions {
  /** Aborts the request with the error that this promise resolves to. */
  readonly abortReason?: Promise<MetaError>;
}

export async function sendUnaryRequest(
  context: RequestContext,
  body: RequestBody,
  routingMode: RoutingMode,
  options: UnaryRequestOptions,
): Promise<SuccessResponseBody> {
  const request = new UnaryRequest(context, body, routingMode);
  context.calls.open(request, options);
  context.dispatcher.start(request);
  void options.abortReason?.then((error) => {
    if (context.calls.close(request)) request.onAborted(error);
  });
  return request.response.promise;
}

/** Runs a command that is safe to apply twice. The command needs no session and bypasses the write queue. */
export async function runIdempotentCommand(
  context: RequestContext,
  command: Command,
  options: CallOptions,
): Promise<CommandResult> {
  const response = await sendUnaryRequest(
    context,
    { kind: "write", write: encodeCommand(command) },
    "unary",
    options,
  );
  const [result] = decodeResults(expectKind(response, "results").results);
  if (result?.kind === "refused") throw new MetaError(result.code, result.message);
  if (!result) throw unexpectedResponseError("nothing");
  return result;
}

export function expectKind<Union extends { kind: string }, Kind extends Union["kind"]>(
  value: Union | undefined,
  kind: Kind,
): Extract<Union, { kind: Kind }> {
  if (value?.kind !== kind) throw unexpectedResponseError(value?.kind ?? "nothing");
  return value as Extract<Union, { kind: Kind }>;
}

function unexpectedResponseError(kind: string): MetaError {
  return new MetaError(
    "UNKNOWN_FORMAT",
    `the member sent an unexpected response (${kind}). Upgrade the client.`,
  );
}
