import type { PeerMessage, MessageHeader } from "../node/interfaces/network.ts";
import { decodeFrame, type Frame, createMalformedMessageError } from "./frames.ts";
import { fromWire } from "./message-codec.ts";

/** Far above the largest entry. Limits the memory used for a fragmented message that a peer never finishes. */
const MAX_MESSAGE_BYTES = 512 * 1024 * 1024;

export interface Delivery {
  readonly route: MessageHeader;
  readonly message: PeerMessage;
}

/** Decodes the frames that a `SendQueue` produced for one stream, and reassembles fragmented messages. */
export class FrameDecoder {
  #route: MessageHeader | undefined;
  #fragments: Buffer[] = [];
  #fragmentBytes = 0;

  /** The most recent message header on this stream. The sender omits the header while it is unchanged. */
  get route(): MessageHeader | undefined {
    return this.#route;
  }

  /** Throws INVALID_ARGUMENT, and delivers nothing, if any part of the frame is malformed. */
  decode(bytes: Buffer): Delivery[] {
    const { messages, fragment } = decodeFrame(bytes);
    const deliveries: Delivery[] = [];
    for (const wire of messages) {
      const { route, message } = fromWire(wire);
      this.#route = route ?? this.#route;
      if (!this.#route) throw createMalformedMessageError("the first message has no route");
      if (message) deliveries.push({ route: this.#route, message });
    }
    const reassembled = fragment && this.#addFragment(fragment);
    if (reassembled) deliveries.push(reassembled);
    return deliveries;
  }

  #addFragment({ piece, last }: NonNullable<Frame["fragment"]>): Delivery | undefined {
    this.#fragments.push(piece);
    this.#fragmentBytes += piece.length;
    if (this.#fragmentBytes > MAX_MESSAGE_BYTES)
      throw createMalformedMessageError(`a fragmented message exceeds ${MAX_MESSAGE_BYTES} bytes`);
    if (!last) return undefined;
    const frame = decodeFrame(Buffer.concat(this.#fragments));
    this.#fragments = [];
    this.#fragmentBytes = 0;
    const { route, message } = fromWire(frame.messages[0] ?? {});
    if (!route) throw createMalformedMessageError("a fragmented message has no route");
    return message && { route, message };
  }
}
