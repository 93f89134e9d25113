import type { Caller } from "../../access/caller.ts";
import type { NodeApi } from "../../node/interfaces/api.ts";
import { tryEnsureLinearizable } from "../../node/reads/try-ensure-linearizable.ts";
import type { Snapshot } from "../../node/interfaces/disk.ts";
import { UNCONFIRMED_HEADER } from "../../databend/version.ts";
import { keyToText, getPrefixRange, type Key } from "../../protocol/key.ts";
import type { ServerCall } from "../../transport/server-call.ts";
import { DirectoryCounter, type DirectoryCount } from "./directory-counter.ts";
import { createDecoder, createEncoder } from "./wire.ts";

// The RPCs that scan every key: Export, ExportV1 and SnapshotKeysLayout.

/** Converts a snapshot to batches of V004 dump lines, without newlines. */
export type ExportLines = (snapshot: Snapshot) => AsyncIterable<readonly string[]>;

const DEFAULT_CHUNK_LINES = 32;
/** A chunk ends early at this length, so that many large lines do not exceed the client's message size limit. */
const MAX_CHUNK_LENGTH = 1024 * 1024;

const decodeExportRequest = createDecoder("ExportRequest");
const decodeLayoutRequest = createDecoder("KeysLayoutRequest");
const encodeChunk = createEncoder("ExportedChunk");
const encodeKeysCount = createEncoder("KeysCount");

/** Serves ExportV1 and Export, whose empty request decodes as an ExportRequest without a chunk size. */
export async function serveExport(
  { node, exportLines }: { node: NodeApi; exportLines: ExportLines },
  call: ServerCall,
  message: Buffer,
  caller: Caller,
): Promise<void> {
  caller.checkAdmin("export the data");
  const chunkLines = Number(decodeExportRequest(message).chunk_size ?? 0) || DEFAULT_CHUNK_LINES;
  await catchUpOrWarn(node, call);
  const snapshot = await node.createSnapshot();
  try {
    for await (const data of groupIntoChunks(exportLines(snapshot), chunkLines)) {
      if (!call.send(encodeChunk({ data }))) await call.waitUntilWritable();
    }
    call.end();
  } finally {
    await snapshot.close();
  }
}

async function catchUpOrWarn(node: NodeApi, call: ServerCall): Promise<void> {
  if (await tryEnsureLinearizable(node)) return;
  call.responseMetadata = { [UNCONFIRMED_HEADER]: "true" };
  call.sendHeaders();
}

async function* groupIntoChunks(batches: AsyncIterable<readonly string[]>, maxLines: number) {
  let chunk: string[] = [];
  let length = 0;
  for await (const lines of batches) {
    for (const line of lines) {
      if (chunk.length >= maxLines || (chunk.length > 0 && length + line.length > MAX_CHUNK_LENGTH)) {
        yield chunk;
        chunk = [];
        length = 0;
      }
      chunk.push(line);
      length += line.length;
    }
  }
  if (chunk.length > 0) yield chunk;
}

export async function serveKeysLayout(
  node: NodeApi,
  call: ServerCall,
  message: Buffer,
  caller: Caller,
): Promise<void> {
  caller.checkAdmin("read the layout of the keys");
  const counter = new DirectoryCounter(decodeLayoutRequest(message).depth);
  const sendCount = async ({ prefix, count }: DirectoryCount) => {
    if (!call.send(encodeKeysCount({ prefix: keyToText(prefix), count }))) await call.waitUntilWritable();
  };
  await catchUpOrWarn(node, call);
  const view = node.state.openView();
  try {
    for await (const batch of view.list(getPrefixRange("" as Key))) {
      call.throwIfClosed();
      for (const { key } of batch) for (const directory of counter.add(key)) await sendCount(directory);
    }
    for (const directory of counter.finish()) await sendCount(directory);
    call.end();
  } finally {
    await view.close();
  }
}
