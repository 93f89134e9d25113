import { expect, onTestFinished, test, vi } from "vitest";
import { parseJsonWithBigints } from "../../src/databend/exact-json.ts";

const MAX_UINT64 = 2n ** 64n - 1n;
const parseExactNumber = (text: string) =>
  /^-?\d{1,20}$/.test(text) && !Number.isSafeInteger(Number(text)) ? BigInt(text) : Number(text);

test.each([
  `${MAX_UINT64}`,
  `[9007199254740991, 9007199254740992,\n-9007199254740993,${MAX_UINT64}0,true,false,null]`,
  `{"2":${MAX_UINT64},"1":[[${MAX_UINT64 - 1n}],{"e":-${MAX_UINT64}}]}`,
  `[0.${MAX_UINT64},${MAX_UINT64}.5,${MAX_UINT64}e1,1e-${MAX_UINT64},${MAX_UINT64}]`,
  String.raw`{"a:${MAX_UINT64}":"é,${MAX_UINT64}","b":"\",${MAX_UINT64}","c":"\\","d":${MAX_UINT64}}`,
])("long integers are exact, and strings and other numbers are unchanged: %s", (text) => {
  expect(parseJsonWithBigints(text)).toEqual(
    JSON.parse(text, (_, value, { source }) =>
      typeof value === "number" ? parseExactNumber(source) : value,
    ),
  );
});

test.each([
  `[${MAX_UINT64},0${MAX_UINT64}]`,
  `{"a":${MAX_UINT64},${MAX_UINT64}:1}`,
  `[${MAX_UINT64},"\\`,
  `[${MAX_UINT64} ${MAX_UINT64}]`,
  `[${MAX_UINT64},+${MAX_UINT64}]`,
])("invalid JSON that contains a long integer is rejected: %s", (text) => {
  expect(() => parseJsonWithBigints(text)).toThrow(SyntaxError);
});

test("a large value next to a long integer needs one call of JSON.parse", () => {
  const data = Array.from({ length: 100_000 }, (_, index) => index % 256);
  const text = `{"seq":${MAX_UINT64},"data":[${data.join()}]}`;
  const parseSpy = vi.spyOn(JSON, "parse");
  onTestFinished(() => parseSpy.mockRestore());

  const json = parseJsonWithBigints(text);

  expect(parseSpy).toHaveBeenCalledOnce();
  expect(json).toEqual({ seq: MAX_UINT64, data });
});
