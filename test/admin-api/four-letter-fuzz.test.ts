import * as fc from "fast-check";
import { expect, test } from "vitest";
import { sendFourLetterWord } from "../support/admin-http.ts";
import { mutatedBytes, getFuzzParameters, PROGRAMMING_ERROR_PATTERN } from "../support/mutations.ts";
import { startAdminPorts } from "./open-ports.ts";
import { FOUR_LETTER_REQUESTS } from "./four-letter-samples.ts";

test("a mutated four-letter request returns a response or a descriptive error, and its connection closes", async () => {
  const { fourLetter } = await startAdminPorts();
  const property = fc.property(mutatedBytes(FOUR_LETTER_REQUESTS), async (line) => {
    expect(await sendFourLetterWord(fourLetter, line)).not.toMatch(PROGRAMMING_ERROR_PATTERN);
  });
  await fc.assert(property, getFuzzParameters(300));
});
