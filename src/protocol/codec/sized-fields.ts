// Writes protobuf fields into a buffer of precomputed size. `ProtobufWriter` would convert each key to text and back,
// and copy the values again whenever its buffer grows.

/** Writes a field header: a one-byte tag, then a varint that is either the field's value or its length. */
export function writeFieldHeader(target: Buffer, offset: number, tag: number, valueOrLength: number): number {
  target[offset++] = tag;
  for (; valueOrLength > 127; valueOrLength = Math.floor(valueOrLength / 128))
    target[offset++] = (valueOrLength & 127) | 128;
  target[offset++] = valueOrLength;
  return offset;
}

export function getFieldHeaderSize(valueOrLength: number): number {
  let size = 2;
  for (; valueOrLength > 127; valueOrLength = Math.floor(valueOrLength / 128)) size++;
  return size;
}

/** Returns the encoded size of a string or bytes field. As in proto3, an empty field is omitted. */
export function getFieldSize(length: number): number {
  return length > 0 ? getFieldHeaderSize(length) + length : 0;
}

/** `key` has one byte per character. Like the other write functions, returns the offset after the field. */
export function writeKeyField(target: Buffer, offset: number, tag: number, key: string): number {
  if (key.length > 0) offset = writeFieldHeader(target, offset, tag, key.length);
  for (let index = 0; index < key.length; index++) target[offset++] = key.charCodeAt(index);
  return offset;
}

export function writeBytesField(target: Buffer, offset: number, tag: number, bytes: Buffer): number {
  return bytes.length > 0
    ? writeBytes(target, writeFieldHeader(target, offset, tag, bytes.length), bytes)
    : offset;
}

export function writeBytes(target: Buffer, offset: number, bytes: Buffer): number {
  if (bytes.length > 0) target.set(bytes, offset);
  return offset + bytes.length;
}
