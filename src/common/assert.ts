/** A failed assertion is a bug, and stops the process. Throw a `MetaError` for invalid input instead. */
export function assert(condition: unknown, getMessage: () => string): asserts condition {
  if (!condition) throw new Error(`assertion failed: ${getMessage()}`);
}

/** Returns `value`, which an invariant guarantees to be defined although the type system cannot prove it. */
export function assertDefined<T>(value: T | undefined, description: string): T {
  if (value === undefined) throw new Error(`assertion failed: ${description} is missing`);
  return value;
}

export function unreachable(value: never): never {
  throw new Error(`assertion failed: unhandled case ${JSON.stringify(value)}`);
}
