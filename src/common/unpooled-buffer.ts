/**
 * Use for bytes that may be retained for long. A view keeps its whole `ArrayBuffer` alive, and a small buffer is a view
 * of a 64 KiB slab of Node's pool. Returns `bytes` itself if it already spans its whole `ArrayBuffer`.
 */
export function copyToUnpooledBuffer(bytes: Buffer): Buffer {
  if (bytes.buffer.byteLength === bytes.length) return bytes;
  const copy = Buffer.allocUnsafeSlow(bytes.length);
  copy.set(bytes);
  return copy;
}
