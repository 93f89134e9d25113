// TypeScript 7 declares `JSON.rawJSON`, but TypeScript 6, which typescript-eslint uses, does not.
const { rawJSON } = JSON as unknown as { readonly rawJSON: (text: string) => object };

function replaceBigInt(_key: string, value: unknown): unknown {
  return typeof value === "bigint" ? rawJSON(String(value)) : value;
}

/** Like `JSON.stringify`, but writes a bigint as a JSON number with all its digits, and `undefined` as `null`. */
export function stringifyExactJson(value: unknown, indent?: number): string {
  return JSON.stringify(value ?? null, replaceBigInt, indent);
}
