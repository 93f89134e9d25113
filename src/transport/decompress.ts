import { promisify } from "node:util";
import { unzip } from "node:zlib";
import { status } from "@grpc/grpc-js";
import { MetaError, getErrorMessage } from "../common/errors.ts";
import { GrpcStatusError } from "../grpc/status.ts";

/** `encoding` is the call's `grpc-encoding` header. */
export async function decompress(
  message: Buffer,
  encoding: unknown,
  maxMessageBytes: number,
): Promise<Buffer> {
  if (encoding !== "gzip" && encoding !== "deflate") {
    throw new GrpcStatusError(
      encoding === undefined || encoding === "identity" ? status.INTERNAL : status.UNIMPLEMENTED,
      "INVALID_ARGUMENT",
      "the message is compressed, but grpc-encoding is not gzip or deflate. Use one of those, or no compression.",
    );
  }
  try {
    return await promisify(unzip)(message, { maxOutputLength: maxMessageBytes });
  } catch (error) {
    if (error instanceof RangeError) throw createMessageTooLargeError(maxMessageBytes);
    throw new GrpcStatusError(
      status.INTERNAL,
      "INVALID_ARGUMENT",
      `the message is not valid ${encoding} (${getErrorMessage(error)}). Turn compression off.`,
    );
  }
}

export function createMessageTooLargeError(maxMessageBytes: number): MetaError {
  return new MetaError(
    "LIMIT_EXCEEDED",
    `the request has over the ${maxMessageBytes} bytes that this port accepts. Split it up.`,
  );
}
