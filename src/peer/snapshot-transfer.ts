import { MetaError, getErrorMessage } from "../common/errors.ts";
import type { Row } from "../kv/mvcc/row-store.ts";
import type { Snapshot } from "../node/interfaces/disk.ts";
import { withDeadline } from "./deadline.ts";
import { type PeerConnection, toStreamError } from "./dialer.ts";
import { decodeFrame, encodeFrame } from "./frames.ts";
import type { PeerStream } from "./peer-stream.ts";

/** No chunk may exceed 1 MiB. */
export type SnapshotEncoder = (snapshot: Snapshot) => AsyncIterable<Buffer>;
/** Validates the checkpoint. */
export type SnapshotDecoder = (chunks: AsyncIterable<Buffer>) => Promise<Snapshot>;

/** A transfer has no total timeout, but fails if it makes no progress for this long. */
export const SNAPSHOT_STALL_TIMEOUT_MS = 30_000;

/** Applies backpressure: reads the next chunk only after the previous chunk has been written. */
export async function sendSnapshot(
  stream: PeerStream,
  chunks: AsyncIterable<Buffer>,
  { signal, onBytes }: { signal: AbortSignal; onBytes: (byteCount: number) => void },
): Promise<void> {
  for await (const snapshotChunk of chunks) {
    const bytes = encodeFrame({ snapshotChunk });
    await withDeadline(
      SNAPSHOT_STALL_TIMEOUT_MS,
      signal,
      () => new Promise<void>((resolve) => stream.writeBytes(bytes, resolve)),
    );
    onBytes(bytes.length);
  }
}

export interface SnapshotPull {
  readonly address: string;
  readonly connection: PeerConnection;
  readonly decode: SnapshotDecoder;
  readonly signal: AbortSignal;
  readonly onBytes: (byteCount: number) => void;
  /** Called once. */
  readonly onEnd: (succeeded: boolean) => void;
}

/**
 * Takes ownership of `pull.connection`. Every failure is reported as UNAVAILABLE, so that corruption at the sender is
 * not mistaken for corruption of this node's data.
 */
export async function receiveSnapshot(pull: SnapshotPull): Promise<Snapshot> {
  let hasEnded = false;
  function endTransfer(succeeded: boolean): void {
    if (hasEnded) return;
    hasEnded = true;
    pull.connection.close();
    pull.onEnd(succeeded);
  }
  function failTransfer(cause: unknown): MetaError {
    endTransfer(false);
    return new MetaError("UNAVAILABLE", `no snapshot from ${pull.address}: ${getErrorMessage(cause)}`, {
      cause,
    });
  }
  async function* readRows(snapshot: Snapshot): AsyncGenerator<Row[]> {
    try {
      yield* snapshot.rows;
    } catch (error) {
      throw failTransfer(error);
    }
    endTransfer(true);
  }

  try {
    const snapshot = await pull.decode(readChunks(pull));
    return {
      checkpoint: snapshot.checkpoint,
      rows: readRows(snapshot),
      close() {
        endTransfer(false);
        return snapshot.close();
      },
    };
  } catch (error) {
    throw failTransfer(error);
  }
}

async function* readChunks({ address, connection, signal, onBytes }: SnapshotPull): AsyncGenerator<Buffer> {
  for (;;) {
    const bytes = await withDeadline(SNAPSHOT_STALL_TIMEOUT_MS, signal, () =>
      connection.stream.readBytes(),
    ).catch((error: unknown) => {
      throw toStreamError(address, error, "UNAVAILABLE");
    });
    if (!bytes) return;
    onBytes(bytes.length);
    yield decodeFrame(bytes).snapshotChunk;
  }
}
