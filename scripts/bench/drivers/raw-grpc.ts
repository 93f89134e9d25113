import { once } from "node:events";
import { connect, type Socket } from "node:net";
import { parseAddress } from "../../../src/common/address.ts";
import { Queue } from "../../../src/common/queue.ts";

const FRAME = { data: 0, headers: 1, reset: 3, settings: 4, ping: 6, windowUpdate: 8 };
const END_STREAM = 1;
const ACK = 1;
const END_HEADERS = 4;
const MAX_WINDOW_BYTES = 2 ** 31 - 1;
const INITIAL_WINDOW_BYTES = 65_535;

interface Stream {
  readonly onMessage: (message: Buffer) => void;
  readonly onEnd: () => void;
  chunks: Buffer[];
  bufferedBytes: number;
  /** The length of the message being received, including its five-byte prefix. */
  messageBytes: number;
}

/**
 * A minimal HTTP/2 client for gRPC calls. The driver competes with the servers for CPU, and grpc-js would limit etcd to
 * well below its capacity. h2load is as cheap as this client, but can only repeat one request.
 */
export class RawGrpc {
  readonly #socket: Socket;
  readonly #authority: string;
  readonly #streams = new Map<number, Stream>();
  /** The headers in the HPACK table, oldest first. There are too few for any to be evicted. */
  readonly #hpackTable: string[] = [];
  readonly #outgoing = new Queue<{ frame: Buffer; windowBytes: number }>();
  #nextStreamId = 1;
  #sendWindow = INITIAL_WINDOW_BYTES;
  #receivedBytes = 0;
  #unread: Buffer = Buffer.alloc(0);
  #isFlushScheduled = false;

  static async connect(address: string): Promise<RawGrpc> {
    const socket = connect({ ...parseAddress(address), noDelay: true });
    await once(socket, "connect");
    return new RawGrpc(socket, address);
  }

  private constructor(socket: Socket, authority: string) {
    this.#socket = socket;
    this.#authority = authority;
    socket.write("PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n");
    socket.write(
      encodeFrame(FRAME.settings, 0, 0, Buffer.concat([Buffer.of(0, 4), encodeUint32(MAX_WINDOW_BYTES)])),
    );
    socket.write(
      encodeFrame(FRAME.windowUpdate, 0, 0, encodeUint32(MAX_WINDOW_BYTES - INITIAL_WINDOW_BYTES)),
    );
    socket.on("data", (chunk: Buffer) => this.#read(chunk));
    socket.on("error", () => undefined);
    socket.on("close", () => this.#streams.forEach((stream) => stream.onEnd()));
  }

  /** A call that ends without a message has failed. */
  call(path: string, message: Buffer): Promise<Buffer> {
    return new Promise((resolve, reject) => {
      let hasResponse = false;
      const onMessage = (reply: Buffer): void => {
        hasResponse = true;
        resolve(reply);
      };
      const id = this.#open(path, onMessage, () => {
        if (!hasResponse) reject(new Error(`${path} on ${this.#authority} closed without a response`));
      });
      this.#send(id, message, END_STREAM);
    });
  }

  /** Opens a long-lived stream, and returns a function that sends a message on it. */
  stream(path: string, onMessage: (message: Buffer) => void): (message: Buffer) => void {
    const id = this.#open(path, onMessage, () => undefined);
    return (message) => this.#send(id, message, 0);
  }

  close(): void {
    this.#socket.destroy();
  }

  #open(path: string, onMessage: Stream["onMessage"], onEnd: Stream["onEnd"]): number {
    const id = this.#nextStreamId;
    this.#nextStreamId += 2;
    this.#streams.set(id, { onMessage, onEnd, chunks: [], bufferedBytes: 0, messageBytes: 0 });
    const fields = {
      ":path": path,
      ":authority": this.#authority,
      "content-type": "application/grpc",
      te: "trailers",
    };
    // The static table has ":method: POST" at 3 and ":scheme: http" at 6.
    let block = "\x83\x86";
    for (const [name, value] of Object.entries(fields)) block += this.#encodeHeader(name, value);
    this.#enqueue(encodeFrame(FRAME.headers, END_HEADERS, id, Buffer.from(block, "latin1")), 0);
    return id;
  }

  #encodeHeader(name: string, value: string): string {
    const index = this.#hpackTable.indexOf(name + value);
    if (index >= 0) return String.fromCharCode(0x80 + 61 + this.#hpackTable.length - index);
    this.#hpackTable.push(name + value);
    return `\x40${encodeHpackString(name)}${encodeHpackString(value)}`;
  }

  #send(id: number, message: Buffer, flags: number): void {
    const body = encodeGrpcBody(message);
    this.#enqueue(encodeFrame(FRAME.data, flags, id, body), body.length);
  }

  #enqueue(bytes: Buffer, windowBytes: number): void {
    this.#outgoing.push({ frame: bytes, windowBytes });
    if (this.#isFlushScheduled) return;
    this.#isFlushScheduled = true;
    process.nextTick(() => this.#flush());
  }

  #flush(): void {
    this.#isFlushScheduled = false;
    const frames: Buffer[] = [];
    for (
      let next = this.#outgoing.at(0);
      next && next.windowBytes <= this.#sendWindow;
      next = this.#outgoing.at(0)
    ) {
      this.#sendWindow -= next.windowBytes;
      frames.push(next.frame);
      this.#outgoing.shift();
    }
    if (frames.length > 0) this.#socket.write(Buffer.concat(frames));
  }

  #read(chunk: Buffer): void {
    const bytes = this.#unread.length > 0 ? Buffer.concat([this.#unread, chunk]) : chunk;
    let offset = 0;
    while (offset + 9 <= bytes.length && offset + 9 + bytes.readUIntBE(offset, 3) <= bytes.length) {
      const end = offset + 9 + bytes.readUIntBE(offset, 3);
      const [type, flags, id] = [
        bytes.readUInt8(offset + 3),
        bytes.readUInt8(offset + 4),
        bytes.readUInt32BE(offset + 5),
      ];
      this.#onFrame(type, flags, id, bytes.subarray(offset + 9, end));
      offset = end;
    }
    this.#unread = bytes.subarray(offset);
  }

  #onFrame(type: number, flags: number, id: number, payload: Buffer): void {
    const stream = this.#streams.get(id);
    if (type === FRAME.data && stream) this.#onData(stream, payload);
    else if (type === FRAME.reset || (type === FRAME.headers && flags & END_STREAM)) {
      this.#streams.delete(id);
      stream?.onEnd();
    } else if (type === FRAME.windowUpdate && id === 0) {
      this.#sendWindow += payload.readUInt32BE();
      this.#flush();
    } else if ((type === FRAME.settings || type === FRAME.ping) && !(flags & ACK)) {
      this.#socket.write(encodeFrame(type, ACK, 0, type === FRAME.ping ? payload : Buffer.alloc(0)));
    }
  }

  #onData(stream: Stream, payload: Buffer): void {
    this.#receivedBytes += payload.length;
    if (this.#receivedBytes > MAX_WINDOW_BYTES / 2) {
      this.#socket.write(encodeFrame(FRAME.windowUpdate, 0, 0, encodeUint32(this.#receivedBytes)));
      this.#receivedBytes = 0;
    }
    stream.chunks.push(payload);
    stream.bufferedBytes += payload.length;
    while (stream.bufferedBytes >= Math.max(5, stream.messageBytes)) {
      const [first = payload] = stream.chunks;
      const bytes = stream.chunks.length === 1 ? first : Buffer.concat(stream.chunks);
      stream.chunks = [bytes];
      stream.messageBytes = 5 + bytes.readUInt32BE(1);
      if (stream.bufferedBytes < stream.messageBytes) return;
      const message = bytes.subarray(5, stream.messageBytes);
      stream.bufferedBytes -= stream.messageBytes;
      stream.chunks = stream.bufferedBytes > 0 ? [bytes.subarray(stream.messageBytes)] : [];
      stream.messageBytes = 0;
      stream.onMessage(message);
    }
  }
}

export function encodeGrpcBody(message: Buffer): Buffer {
  return Buffer.concat([Buffer.of(0), encodeUint32(message.length), message]);
}

function encodeFrame(type: number, flags: number, id: number, payload: Buffer): Buffer {
  const bytes = Buffer.allocUnsafe(9 + payload.length);
  bytes.writeUIntBE(payload.length, 0, 3);
  bytes[3] = type;
  bytes[4] = flags;
  bytes.writeUInt32BE(id, 5);
  payload.copy(bytes, 9);
  return bytes;
}

function encodeUint32(value: number): Buffer {
  const bytes = Buffer.allocUnsafe(4);
  bytes.writeUInt32BE(value);
  return bytes;
}

/** `text` may have up to 254 characters. */
function encodeHpackString(text: string): string {
  return (
    (text.length < 127 ? String.fromCharCode(text.length) : String.fromCharCode(127, text.length - 127)) +
    text
  );
}
