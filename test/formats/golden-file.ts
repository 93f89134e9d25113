// A golden file holds the bytes of one structure as a release wrote them. Never edit one: a released program or its
// data depends on those bytes. For a new field, add a sample with a new golden file.
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";

const GOLDEN_DIRECTORY = join(import.meta.dirname, "../fixtures/formats");

export function readGoldenFile(name: string): string {
  return readFileSync(join(GOLDEN_DIRECTORY, name), "utf8").trimEnd();
}

export function testJsonFormat(name: string, sample, { encode, decode }): void {
  test(`${name}.json is the encoded sample, and decodes to the sample`, () => {
    const golden = readGoldenFile(`${name}.json`);
    expect(JSON.stringify(encode(sample))).toBe(golden);
    expect(decode(JSON.parse(golden))).toEqual(sample);
  });
}

export function testBinaryFormat(name: string, sample, { encode, decode }): void {
  test(`${name}.hex is the encoded sample, and decodes to the sample`, async () => {
    const golden = readGoldenFile(`${name}.hex`);
    expect((await encode(sample)).toString("hex")).toBe(golden);
    expect(await decode(Buffer.from(golden, "hex"))).toEqual(sample);
  });
}
