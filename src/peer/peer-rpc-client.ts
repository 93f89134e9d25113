import { MetaError, getErrorMessage } from "../common/errors.ts";
import { raceWithAbort, withDeadline } from "./deadline.ts";
import { type PeerConnection, type Dialer, toStreamError } from "./dialer.ts";
import { decodeFrame, parseJson } from "./frames.ts";

/** An authenticated stream with no request in flight. */
interface IdleStream {
  readonly connection: PeerConnection;
  /** The read starts immediately, so that the end of a pooled stream is detected. */
  readonly nextResponse: Promise<Buffer | undefined>;
  isStale: boolean;
}

/** Sends JSON requests to peers. Pools one stream per address; concurrent calls open additional streams. */
export class PeerRpcClient {
  readonly #dialer: Dialer;
  readonly #closeSignal: AbortSignal;
  readonly #idleStreams = new Map<string, IdleStream>();

  constructor(dialer: Dialer, closeSignal: AbortSignal) {
    this.#dialer = dialer;
    this.#closeSignal = closeSignal;
  }

  async call(address: string, request: unknown, timeoutMs: number): Promise<unknown> {
    const progress = { wasSent: false };
    try {
      return await withDeadline(timeoutMs, this.#closeSignal, async (signal) => {
        const { connection, nextResponse } =
          this.#takeIdleStream(address) ?? createIdleStream(await this.#dialer.open(address, "Call", signal));
        try {
          signal.throwIfAborted();
          connection.stream.write({ json: JSON.stringify(request ?? null) });
          progress.wasSent = true;
          const bytes = await raceWithAbort(nextResponse, signal);
          if (!bytes) throw new Error("the stream ended early");
          const response = parseJson(decodeFrame(bytes).json);
          this.#returnToPool(address, connection);
          return response;
        } catch (error) {
          connection.close();
          throw error;
        }
      });
    } catch (cause) {
      if (progress.wasSent) throw toStreamError(address, cause, "OUTCOME_UNKNOWN");
      if (cause instanceof MetaError) throw cause;
      throw new MetaError("UNAVAILABLE", `cannot reach ${address}: ${getErrorMessage(cause)}.`, { cause });
    }
  }

  /** Closes the pooled streams that were not used since the previous call of this method. */
  closeStaleStreams(): void {
    for (const idleStream of this.#idleStreams.values()) {
      if (idleStream.isStale) idleStream.connection.close();
      idleStream.isStale = true;
    }
  }

  closeIdleStreams(): void {
    for (const { connection } of this.#idleStreams.values()) connection.close();
    this.#idleStreams.clear();
  }

  #takeIdleStream(address: string): IdleStream | undefined {
    const idleStream = this.#idleStreams.get(address);
    this.#idleStreams.delete(address);
    return idleStream;
  }

  #returnToPool(address: string, connection: PeerConnection): void {
    if (this.#idleStreams.has(address) || this.#closeSignal.aborted) {
      connection.close();
      return;
    }
    const idleStream = createIdleStream(connection);
    this.#idleStreams.set(address, idleStream);
    const onEnd = () => {
      if (this.#idleStreams.get(address) === idleStream) this.#takeIdleStream(address)?.connection.close();
    };
    idleStream.nextResponse.then(onEnd, onEnd);
  }
}

function createIdleStream(connection: PeerConnection): IdleStream {
  const nextResponse = connection.stream.readBytes();
  // Closing the connection rejects `nextResponse`, which must not become an unhandled rejection.
  nextResponse.catch(() => undefined);
  return { connection, nextResponse, isStale: false };
}
