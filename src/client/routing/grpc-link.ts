import { Metadata, type StatusObject } from "@grpc/grpc-js";
import { createChannelOptions } from "../../grpc/channel-options.ts";
import { openGrpcClient } from "../../grpc/client.ts";
import { fromGrpcStatus } from "../../grpc/status.ts";
import { LIMITS } from "../../protocol/limits.ts";
import { loadPipeline, type Request, type ServerMessage } from "../../pipeline/messages.ts";
import type { ConnectOptions } from "../options.ts";
import type { Dial } from "./link.ts";

/** A message is flushed once it reaches this size, so that no message exceeds the member's size limit. */
const FLUSH_THRESHOLD_BYTES = 64 * 1024;
const KEY_OVERHEAD_BYTES = 4;
const MAX_REQUESTS_IN_MESSAGE = 1024;
const MAX_MESSAGE_BYTES = LIMITS.replyBytes + 1024 * 1024;

export function createGrpcDialer({ username, password = "", tls }: ConnectOptions): Dial {
  const { path, requestSerialize, responseDeserialize } = loadPipeline().Connect;
  const tlsOptions = tls === true ? {} : tls || undefined;
  const headers = new Metadata();
  if (username !== undefined) {
    headers.set("authorization", `Basic ${Buffer.from(`${username}:${password}`).toString("base64")}`);
  }

  return (address, events) => {
    const client = openGrpcClient(address, tlsOptions, createChannelOptions(MAX_MESSAGE_BYTES));
    const call = client.makeBidiStreamRequest(path, requestSerialize, responseDeserialize, headers.clone());
    let requests: Request[] = [];
    let bufferedBytes = 0;
    let isClosed = false;

    function flush(): void {
      if (requests.length > 0 && !isClosed) call.write({ requests });
      requests = [];
      bufferedBytes = 0;
    }

    function close(): void {
      isClosed = true;
      call.cancel();
      client.close();
    }

    call.on("data", (message: ServerMessage) => {
      if (!isClosed) events.onMessage(message);
    });
    // The `status` event that follows reports the same error.
    call.on("error", () => undefined);
    call.on("status", (status: StatusObject) => {
      if (isClosed) return;
      close();
      events.onClose(fromGrpcStatus(status, "UNAVAILABLE"));
    });

    return {
      send(request) {
        if (requests.push(request) === 1) process.nextTick(flush);
        bufferedBytes += estimatePayloadBytes(request);
        if (bufferedBytes >= FLUSH_THRESHOLD_BYTES || requests.length >= MAX_REQUESTS_IN_MESSAGE) flush();
      },
      close,
    };
  };
}

function estimatePayloadBytes(request: Request): number {
  switch (request.kind) {
    case "write":
      return request.write.length;
    case "get":
      return request.get.keys.reduce((sum, key) => sum + KEY_OVERHEAD_BYTES + key.length, 0);
    case "list":
      return request.list.prefix.length + (request.list.startAfter?.length ?? 0);
    case "watch":
      return request.watch.prefix.length;
    default:
      return 0;
  }
}
