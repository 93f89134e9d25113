// Node 26 has `zlib.crc32c`, but @types/node does not declare it yet.
declare module "node:zlib" {
  /** Returns the CRC-32C of `data` as a uint32. `value` (default 0) is a checksum to continue. */
  function crc32c(data: string | NodeJS.ArrayBufferView, value?: number): number;
}
