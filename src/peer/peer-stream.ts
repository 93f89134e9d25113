import { MetaError } from "../common/errors.ts";
import type { MessageReader } from "../transport/message-reader.ts";
import { raceWithAbort } from "./deadline.ts";
import { decodeFrame, encodeFrame, type Frame, MAX_FRAME_BYTES } from "./frames.ts";

/** `onWritten` may never be called if the stream fails. */
type WriteBytes = (bytes: Buffer, onWritten?: () => void) => void;

/** Either end of a gRPC stream of frames. */
export class PeerStream {
  readonly incoming: MessageReader;
  readonly writeBytes: WriteBytes;

  constructor(incoming: MessageReader, writeBytes: WriteBytes) {
    this.incoming = incoming;
    this.writeBytes = writeBytes;
  }

  /** Resolves with `undefined` after the other side has ended the stream. Rejects if the stream failed. */
  readBytes(): Promise<Buffer | undefined> {
    return this.incoming.read();
  }

  /** Reads a required frame: throws if the stream ends first. */
  async read(signal: AbortSignal): Promise<Frame> {
    const bytes = await raceWithAbort(this.readBytes(), signal);
    if (!bytes) throw new Error("the stream ended early");
    return decodeFrame(bytes);
  }

  write(frame: Partial<Frame>): void {
    const bytes = encodeFrame(frame);
    if (bytes.length > MAX_FRAME_BYTES) {
      throw new MetaError("LIMIT_EXCEEDED", `a call between members is limited to ${MAX_FRAME_BYTES} bytes.`);
    }
    this.writeBytes(bytes);
  }
}
