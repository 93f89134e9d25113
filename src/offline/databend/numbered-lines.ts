import { isUtf8 } from "node:buffer";
import { MetaError, getErrorMessage } from "../../common/errors.ts";
import { MAX_REPLY_BYTES } from "../../databend/version.ts";

const NEWLINE = 0x0a;

export interface Line {
  readonly number: number;
  readonly text: string;
}

export function lineError(number: number, problem: unknown): MetaError {
  return new MetaError("INVALID_ARGUMENT", `line ${number} of the dump: ${getErrorMessage(problem)}`);
}

/**
 * Yields batches of trimmed, non-blank lines. Unlike `readline`, it limits the line length and rejects invalid UTF-8,
 * which would otherwise be decoded into different keys.
 */
export async function* readNumberedLines(chunks: AsyncIterable<Buffer>): AsyncGenerator<Line[], void> {
  let number = 1;
  let parts: Buffer[] = [];
  let length = 0;

  function appendPart(part: Buffer): void {
    parts.push(part);
    length += part.length;
    if (length > MAX_REPLY_BYTES) throw lineError(number, `it is longer than ${MAX_REPLY_BYTES} bytes.`);
  }

  function endLine(lines: Line[]): Line[] {
    const bytes = Buffer.concat(parts);
    if (!isUtf8(bytes)) {
      const remedy = 'Unpack the dump or save it as UTF-8. A backup goes to "metactl restore".';
      throw lineError(number, `it is not UTF-8 text. ${remedy}`);
    }
    // `trim` also removes a byte order mark and a carriage return.
    const text = bytes.toString().trim();
    if (text !== "") lines.push({ number, text });
    [number, parts, length] = [number + 1, [], 0];
    return lines;
  }

  for await (const chunk of chunks) {
    const lines: Line[] = [];
    let start = 0;
    for (let end; (end = chunk.indexOf(NEWLINE, start)) >= 0; start = end + 1) {
      appendPart(chunk.subarray(start, end));
      endLine(lines);
    }
    appendPart(chunk.subarray(start));
    yield lines;
  }
  yield endLine([]);
}
