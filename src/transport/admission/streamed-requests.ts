import type { ServerInterceptingCall, ServerInterceptor } from "@grpc/grpc-js";
import { MetaError } from "../../common/errors.ts";
import { toGrpcStatus } from "../../grpc/status.ts";
import { observeDecoding } from "../grpc-js-internals.ts";
import { createArrivalTimeoutError, type AdmissionController } from "./admission-controller.ts";

/** Reserves the bytes of each large message while grpc-js receives it. Must be the first interceptor. */
export function createRequestBudgetInterceptor(admission: AdmissionController): ServerInterceptor {
  const { smallMessageBytes, arrivalTimeoutMs } = admission.limits;
  return (_method, call) => {
    let releaseReservation: (() => void) | undefined;
    const observed = observeDecoding(call, ({ hasCompletedMessage, messageBytes, receivedBytes }) => {
      if (hasCompletedMessage) releaseReservation?.();
      // Tests `receivedBytes`, not `messageBytes`, so that a length prefix alone reserves nothing.
      if (!releaseReservation && receivedBytes > smallMessageBytes) reserveBytes(messageBytes);
    });

    function reserveBytes(byteCount: number): void {
      if (admission.arrivalBudget.reserve(byteCount)) return failCall(createOverloadedError());
      const timer = setTimeout(() => failCall(createArrivalTimeoutError(arrivalTimeoutMs)), arrivalTimeoutMs);
      const release = (releaseReservation = () => {
        releaseReservation = undefined;
        observed.stream.off("close", release);
        clearTimeout(timer);
        admission.arrivalBudget.release(byteCount);
      });
      observed.stream.on("close", release);
    }

    function failCall(error: MetaError): void {
      releaseReservation?.();
      observed.abort();
      call.sendStatus(toGrpcStatus(error));
    }

    // eslint-disable-next-line @typescript-eslint/no-unsafe-class-instance-assignment -- grpc-js needs only the interface, and a wrapper would slow every message.
    return call as ServerInterceptingCall;
  };
}

function createOverloadedError(): MetaError {
  return new MetaError(
    "OVERLOADED",
    "too many large requests are arriving at this member. Open a new stream with backoff; " +
      "earlier writes on this one may have been applied.",
  );
}
