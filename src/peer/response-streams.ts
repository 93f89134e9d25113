import type { PeerMessage, MessageHeader } from "../node/interfaces/network.ts";
import type { PeerTraffic } from "../metrics/peer-traffic.ts";
import { FrameSender } from "./frame-sender.ts";
import { SendQueue } from "./send-queue.ts";
import type { PeerStream } from "./peer-stream.ts";

export function isResponse({ kind }: PeerMessage): boolean {
  return kind === "heartbeatReply" || kind === "accepted" || kind === "rejected" || kind === "readIndexReply";
}

interface RegisteredStream {
  readonly route: MessageHeader;
  readonly sender: FrameSender;
}

/**
 * The inbound streams whose dialers accept responses on them. A response on the connection of its request also carries
 * the TCP acknowledgement, and Node writes it at the end of the socket read that delivered the request.
 */
export class ResponseStreams {
  readonly #traffic: PeerTraffic;
  /** The stream on which each dialer last sent a message, by the dialer's incarnation. */
  readonly #streams = new Map<string, RegisteredStream>();

  constructor(traffic: PeerTraffic) {
    this.#traffic = traffic;
  }

  /** Returns a function to call with the header of each message that arrives on `stream`, until `closeSignal` aborts. */
  register(stream: PeerStream, closeSignal: AbortSignal): (route: MessageHeader) => void {
    let current: RegisteredStream | undefined;
    const sender = new FrameSender(new SendQueue(), stream, (byteCount) => {
      if (current) this.#traffic.getOutbound(current.route.from.id).sentBytes += byteCount;
      return undefined;
    });
    const unregister = (): void => {
      const incarnation = current?.route.from.incarnation ?? "";
      if (this.#streams.get(incarnation) === current) this.#streams.delete(incarnation);
    };
    closeSignal.addEventListener("abort", unregister);
    return (route) => {
      if (closeSignal.aborted) return;
      if (route !== current?.route) {
        unregister();
        current = { route, sender };
      }
      this.#streams.set(route.from.incarnation, current);
    };
  }

  /** Returns false if the message must be sent on this node's own `PeerLink` instead. */
  trySend(address: string, route: MessageHeader, message: PeerMessage): boolean {
    const stream = isResponse(message) ? this.#streams.get(route.to.incarnation) : undefined;
    if (stream?.route.fromAddress !== address || !stream.sender.sendQueue.add(route, message)) return false;
    stream.sender.scheduleWrite();
    return true;
  }
}
