import type { PeerTraffic } from "../metrics/peer-traffic.ts";
import { type Delivery, FrameDecoder } from "./frame-decoder.ts";
import type { PeerStream } from "./peer-stream.ts";

/**
 * Calls `deliver` for each message of the stream, synchronously when its frame arrives. Resolves at the end of the
 * stream, and rejects if the stream fails, a frame is malformed or `signal` has aborted.
 */
export function receiveFrames(
  { incoming }: PeerStream,
  { traffic, signal }: { traffic: PeerTraffic; signal: AbortSignal },
  deliver: (delivery: Delivery) => void,
): Promise<void> {
  const decoder = new FrameDecoder();
  const { promise, resolve, reject }: PromiseWithResolvers<void> = Promise.withResolvers();

  function decodeNextFrame(): Delivery[] | undefined {
    try {
      signal.throwIfAborted();
      const bytes = incoming.take();
      if (!bytes && incoming.hasEnded) resolve();
      if (!bytes) return undefined;
      const deliveries = decoder.decode(bytes);
      if (decoder.route) traffic.getInbound(decoder.route.fromAddress).receivedBytes += bytes.length;
      return deliveries;
    } catch (error) {
      incoming.onReadable = undefined;
      reject(error);
      return undefined;
    }
  }

  incoming.onReadable = () => {
    // `deliver` runs outside the `try`: a failed assertion in the node must stop the process, not only this stream.
    for (let deliveries; (deliveries = decodeNextFrame());) deliveries.forEach(deliver);
  };
  queueMicrotask(incoming.onReadable);
  return promise;
}
