import { status } from "@grpc/grpc-js";
import { MAX_DELAY_MS } from "../common/clock.ts";
import { GrpcStatusError, toGrpcStatus } from "../grpc/status.ts";
import { MessageReader } from "./message-reader.ts";
import type { AdmissionController } from "./admission/admission-controller.ts";
import { createClosedError, type ServerCall } from "./server-call.ts";

const TIMEOUT_HEADER = /^(\d{1,8})\s*([HMSmun])$/;
const MS_BY_UNIT: Partial<Record<string, number>> = {
  H: 3_600_000,
  M: 60_000,
  S: 1000,
  m: 1,
  u: 1e-3,
  n: 1e-6,
};

/** A method that is served without grpc-js. The handler ends the call, and its promise must not reject. */
export type CallHandler =
  | { readonly onRequest: (call: ServerCall, request: Buffer) => Promise<void> }
  | { readonly onRequestStream: (call: ServerCall, requests: MessageReader) => Promise<void> };

export interface RequestLimits {
  readonly maxMessageBytes: number;
  readonly admission: AdmissionController;
}

/** Applies gRPC's rules for deadlines, encodings and the number of request messages, and runs the handler. */
export function serveCall(
  call: ServerCall,
  handler: CallHandler,
  { maxMessageBytes, admission }: RequestLimits,
): void {
  const { stream, headers } = call;
  const timeout = headers["grpc-timeout"];
  if (timeout !== undefined) enforceDeadline(call, String(timeout));
  if (call.isClosed) return;

  const hasSingleRequest = "onRequest" in handler;
  const requests = new MessageReader(stream, {
    maxMessageBytes,
    // Peer frames are small, and must be accepted even when large requests have exhausted the budget.
    budget: hasSingleRequest || maxMessageBytes > admission.limits.smallMessageBytes ? admission : undefined,
    encoding: headers["grpc-encoding"],
    reservesUntilClose: hasSingleRequest,
  });
  // Node also ends the readable side of a stream that was reset.
  stream.on("end", () => stream.closed || requests.end());
  call.onClose(() => requests.close(createClosedError));
  if (hasSingleRequest) {
    readSingleRequest(call, requests, (request) =>
      admission.trackHandler((call.handlerPromise = handler.onRequest(call, request))),
    );
  } else {
    admission.trackHandler((call.handlerPromise = handler.onRequestStream(call, requests)));
  }
}

function readSingleRequest(
  call: ServerCall,
  requests: MessageReader,
  onRequest: (request: Buffer) => void,
): void {
  let request: Buffer | undefined;
  // The body almost always ends in the same socket read as its message, and then no reservation is needed.
  const reserveHeldRequest = () => request && requests.reserveHeldBytes(request.buffer.byteLength);
  requests.onReadable = () => {
    if (call.isClosed) return;
    try {
      for (let message; (message = requests.take()); request = message) {
        if (request) throw createMessageCountError("a second request message");
        setImmediate(reserveHeldRequest);
      }
      if (!requests.hasEnded) return;
      if (!request) throw createMessageCountError("no request message");
    } catch (error) {
      return call.fail(toGrpcStatus(error));
    }
    requests.onReadable = undefined;
    requests.close(createClosedError);
    onRequest(request);
    request = undefined;
  };
}

function enforceDeadline(call: ServerCall, timeout: string): void {
  const [, amount, unit = ""] = TIMEOUT_HEADER.exec(timeout) ?? [];
  const timeoutMs = Number(amount) * (MS_BY_UNIT[unit] ?? NaN);
  if (Number.isNaN(timeoutMs)) {
    const message = "the grpc-timeout header is malformed. Use at most 8 digits and a unit, such as 500m.";
    return call.fail(toGrpcStatus(new GrpcStatusError(status.INTERNAL, "INVALID_ARGUMENT", message)));
  }
  const onDeadline = () => {
    const message = `the call's grpc-timeout of ${timeoutMs} ms has passed. A write may still be applied.`;
    call.fail(toGrpcStatus(new GrpcStatusError(status.DEADLINE_EXCEEDED, "OUTCOME_UNKNOWN", message)));
  };
  const timer = setTimeout(onDeadline, Math.min(timeoutMs, MAX_DELAY_MS));
  call.onClose(() => clearTimeout(timer));
}

function createMessageCountError(problem: string): GrpcStatusError {
  return new GrpcStatusError(
    status.UNIMPLEMENTED,
    "INVALID_ARGUMENT",
    `the call has ${problem}. Send exactly one.`,
  );
}
