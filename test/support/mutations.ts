// Mutation fuzzing of valid inputs. FUZZ_FACTOR multiplies each test's input count, and SEED selects other inputs.
import * as fc from "fast-check";
import { stringifyExactJson } from "../../src/common/exact-json-text.ts";
import { MetaError } from "../../src/common/errors.ts";

/** fast-check's parameters. A failure prints its seed. */
export const getFuzzParameters = (count: number) => ({
  seed: Number(process.env.SEED ?? 1),
  numRuns: Math.ceil(count * Number(process.env.FUZZ_FACTOR ?? 1)),
});

const anyPosition = fc.noBias(fc.nat());

const EDGE_CASE_BYTES = [
  [0],
  [0xff],
  [0x0a],
  [0xff, 0xff, 0xff, 0xff, 0x07],
  [0xff, 0xff, 0xff, 0xff, 0x0f],
  [0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0x01],
  [0xed, 0xa0, 0x80],
];
const insertedBytes = fc.oneof(fc.constantFrom(...EDGE_CASE_BYTES), fc.array(fc.nat(255), { maxLength: 4 }));

/** Flips bits in `valid`, replaces, inserts, removes or repeats bytes, or truncates it. */
export function mutatedBytes(valid: fc.Arbitrary<Buffer>): fc.Arbitrary<Buffer> {
  const edit = fc.tuple(
    fc.constantFrom("flip", "flip", "replace", "repeat", "truncate"),
    anyPosition,
    fc.nat(8),
    insertedBytes,
  );
  return fc.tuple(valid, fc.array(edit, { minLength: 1, maxLength: 3 })).map(([bytes, edits]) =>
    edits.reduce((current, [kind, position, length, replacement]) => {
      const offset = position % (current.length + 1);
      const [before, rest] = [current.subarray(0, offset), current.subarray(offset)];
      if (kind === "flip")
        return Buffer.concat([before, Buffer.of(rest[0] ^ (1 << length)), rest.subarray(1)]);
      if (kind === "replace") return Buffer.concat([before, Buffer.from(replacement), rest.subarray(length)]);
      return kind === "repeat" ? Buffer.concat([before, rest.subarray(0, length), rest]) : before;
    }, bytes),
  );
}

const nestValue = (levels: number, wrap: (inner: unknown) => unknown) =>
  Array.from({ length: levels }).reduce(wrap, []);

const EDGE_CASE_VALUES = [
  ...[undefined, null, true, "", "0", "__proto__", "\ud800", "k".repeat(70_000), [], {}, [[]], [null], [256]],
  ...[
    0,
    1,
    -1,
    0.5,
    1e300,
    2 ** 32,
    2 ** 53 - 1,
    2n ** 53n,
    2n ** 63n,
    2n ** 64n - 1n,
    2n ** 64n,
    -(2n ** 63n),
  ],
  nestValue(100, (inner) => ({ And: [inner] })),
  nestValue(1000, (inner) => [inner]),
];

const listSubvalues = (json: unknown): unknown[] =>
  typeof json === "object" && json ? [json, ...Object.values(json).flatMap(listSubvalues)] : [json];

/** Valid JSON in which subvalues are omitted, or replaced by other subvalues or by `EDGE_CASE_VALUES`. */
export function mutatedJson(valid: fc.Arbitrary<unknown>): fc.Arbitrary<unknown> {
  const edit = fc.tuple(anyPosition, fc.nat(EDGE_CASE_VALUES.length + 5));
  return fc.tuple(valid, fc.array(edit, { minLength: 1, maxLength: 2 })).map(([json, edits]) => {
    const subvalues = listSubvalues(json);
    const pickReplacement = (choice, position) =>
      choice in EDGE_CASE_VALUES ? EDGE_CASE_VALUES[choice] : subvalues[(position >> 8) % subvalues.length];
    const changes = new Map(
      edits.map(([position, choice]) => [position % subvalues.length, pickReplacement(choice, position)]),
    );
    let nextIndex = 0;
    const copy = (value: unknown): unknown => {
      const index = nextIndex++;
      const entries =
        typeof value === "object" &&
        value &&
        Object.entries(value).map(([name, child]) => [name, copy(child)]);
      if (changes.has(index)) return changes.get(index);
      if (!entries) return value;
      return Array.isArray(value) ? entries.map(([, child]) => child) : Object.fromEntries(entries);
    };
    return copy(json);
  });
}

export const toJsonText = (json: unknown): string => (json === undefined ? "" : stringifyExactJson(json));

/** JSON text mutated by either `mutatedJson` or `mutatedBytes`. */
export function mutatedJsonText(valid: fc.Arbitrary<unknown>): fc.Arbitrary<string> {
  const bytes = valid.map((json) => Buffer.from(toJsonText(json)));
  return fc.oneof(
    { weight: 3, arbitrary: mutatedJson(valid).map(toJsonText) },
    mutatedBytes(bytes).map(String),
  );
}

/** Matches the messages of programming errors, also when they are wrapped in a `MetaError`. */
export const PROGRAMMING_ERROR_PATTERN =
  /Cannot (read|set) propert|Cannot (convert|destructure|mix)|is not (a function|iterable)|call stack|assertion failed|is out of range\. It must|Invalid (typed )?array length|outside buffer bounds/;

const MAX_ALLOCATED_BYTES = 64 * 1024 * 1024;

/**
 * Returns the result of `parse`, or undefined if it rejects the input with a `MetaError`. Throws on any other error, on
 * a wrapped programming error, and if `parse` allocates more than `MAX_ALLOCATED_BYTES`.
 */
export async function tryParseInput<T>(parse: () => T | Promise<T>): Promise<T | undefined> {
  const bytesBefore = process.memoryUsage().arrayBuffers;
  let result: T | undefined;
  try {
    result = await parse();
  } catch (error) {
    if (!(error instanceof MetaError) || PROGRAMMING_ERROR_PATTERN.test(error.message)) throw error;
  }
  const allocatedBytes = process.memoryUsage().arrayBuffers - bytesBefore;
  if (allocatedBytes > MAX_ALLOCATED_BYTES)
    throw new Error(`a small input allocated ${allocatedBytes} bytes`);
  return result;
}

/**
 * Fuzzes `parse`. Also fails if all inputs are accepted or all are rejected, because such mutations cover too little.
 */
export async function checkParser<Input>(
  inputs: fc.Arbitrary<Input>,
  count: number,
  parse: (input: Input) => unknown,
) {
  const outcomes = new Set<boolean | undefined>();
  const property = fc.property(inputs, async (input) => {
    outcomes.add(await tryParseInput(async () => (await parse(input), true)));
  });
  await fc.assert(property, getFuzzParameters(count));
  if (outcomes.size < 2) throw new Error(`every input was ${outcomes.has(true) ? "accepted" : "rejected"}`);
}
