import type { SendQueue } from "./send-queue.ts";
import type { PeerStream } from "./peer-stream.ts";

/** Called when a frame is passed to the stream. May return a callback to run once the frame is written. */
export type FrameListener = (byteCount: number, hasAppend: boolean) => (() => void) | undefined;

/** Writes a `SendQueue` to a stream, one frame at a time. Messages added during a write share the next frame. */
export class FrameSender {
  readonly sendQueue: SendQueue;
  readonly #stream: PeerStream;
  readonly #onFrame: FrameListener;
  /** A frame is being written, or will be at the end of this tick. */
  #isWriting = false;

  constructor(sendQueue: SendQueue, stream: PeerStream, onFrame: FrameListener) {
    this.sendQueue = sendQueue;
    this.#stream = stream;
    this.#onFrame = onFrame;
  }

  /** Must be called after adding to `sendQueue`. */
  scheduleWrite(): void {
    if (this.#isWriting) return;
    this.#isWriting = true;
    process.nextTick(this.#writeFrame);
  }

  readonly #writeFrame = (): void => {
    this.#isWriting = this.sendQueue.length > 0;
    if (!this.#isWriting) return;
    const { bytes, hasAppend } = this.sendQueue.takeFrame();
    const onWritten = this.#onFrame(bytes.length, hasAppend);
    this.#stream.writeBytes(bytes, () => {
      onWritten?.();
      this.#writeFrame();
    });
  };
}
