import * as fc from "fast-check";
import { expect, test } from "vitest";
import { Quorum } from "../../src/raft/quorum.ts";
import { createMember } from "./members.ts";

const IDS = [1, 2, 3, 4, 5, 6, 7];
const SUBSETS = Array.from({ length: 2 ** IDS.length }, (_, bits) =>
  IDS.filter((_, bitIndex) => (bits >> bitIndex) & 1),
);
const PROPERTY_OPTIONS = { seed: 20_270_102, numRuns: 150 };

const votersArbitrary = fc
  .uniqueArray(
    fc.record({ id: fc.constantFrom(...IDS), weight: fc.nat(4), group: fc.constantFrom("a", "b", "c") }),
    {
      selector: ({ id }) => id,
      minLength: 1,
    },
  )
  .map((voters) => voters.map(({ id, ...fields }) => createMember(id, fields)));

const isQuorum = (quorum, ids) => quorum.isReachedBy(({ id }) => ids.includes(id));
const getComplement = (ids) => IDS.filter((id) => !ids.includes(id));

function createThreeGroupQuorum(weights = {}) {
  const groups = { a: [1, 2, 3], b: [4, 5, 6, 7, 8], c: [9] };
  const members = Object.entries(groups).flatMap(([group, ids]) =>
    ids.map((id) => createMember(id, { group, weight: weights[id] ?? 1 })),
  );
  return new Quorum({ members });
}

test("a quorum is more than half of the groups, each by more than half of its weight", () => {
  expect(isQuorum(createThreeGroupQuorum(), [1, 4, 5, 8, 9])).toBe(true);
  expect(isQuorum(createThreeGroupQuorum(), [1, 4, 5, 6, 7, 8])).toBe(false);
  expect(isQuorum(createThreeGroupQuorum(), [1, 9])).toBe(false);
  expect(isQuorum(createThreeGroupQuorum({ 1: 3 }), [1, 9])).toBe(true);
});

test("a group of weight 0 is not counted", () => {
  expect(isQuorum(createThreeGroupQuorum({ 9: 0 }), [1, 2, 9])).toBe(false);
  expect(isQuorum(createThreeGroupQuorum({ 1: 0, 2: 0, 3: 0, 9: 0 }), [4, 5, 6])).toBe(true);
});

test("learners and joining members do not count, and an empty voter set has no quorum", () => {
  const members = [
    createMember(1),
    createMember(2),
    createMember(3, { role: "learner" }),
    createMember(4, { role: "joining" }),
  ];
  expect(isQuorum(new Quorum({ members }), [1, 3, 4])).toBe(false);
  expect(isQuorum(new Quorum({ members: [] }), IDS)).toBe(false);
});

test("any two quorums intersect, also across a change", async () => {
  await fc.assert(
    fc.property(votersArbitrary, votersArbitrary, (before, after) => {
      const oldQuorum = new Quorum({ members: before });
      const newQuorum = new Quorum({ members: after });
      const joint = new Quorum({ members: after, outgoing: before });
      const adjacentPairs = [
        [oldQuorum, oldQuorum],
        [oldQuorum, joint],
        [joint, joint],
        [joint, newQuorum],
      ];
      return adjacentPairs.every(([a, b]) =>
        SUBSETS.every((ids) => !(isQuorum(a, ids) && isQuorum(b, getComplement(ids)))),
      );
    }),
    PROPERTY_OPTIONS,
  );
});

test("getQuorumValue agrees with a brute-force search over all quorums", async () => {
  await fc.assert(
    fc.property(
      votersArbitrary,
      votersArbitrary,
      fc.array(fc.nat(5), { minLength: 8, maxLength: 8 }),
      (members, outgoing, matchById) => {
        const quorum = new Quorum({ members, outgoing });
        const minValuePerQuorum = SUBSETS.filter((ids) => isQuorum(quorum, ids)).map((ids) =>
          Math.min(...ids.map((id) => matchById[id])),
        );
        expect(quorum.getQuorumValue(({ id }) => matchById[id])).toBe(Math.max(0, ...minValuePerQuorum));
      },
    ),
    PROPERTY_OPTIONS,
  );
});

test("countToleratedFailures agrees with a brute-force search over all failure sets", async () => {
  await fc.assert(
    fc.property(votersArbitrary, fc.subarray(IDS, { maxLength: 2 }), (members, downIds) => {
      const quorum = new Quorum({ members });
      const quorumLossSets = SUBSETS.filter(
        (failedIds) => !isQuorum(quorum, getComplement([...downIds, ...failedIds])),
      );
      const minFailureCount = Math.min(...quorumLossSets.map((failedIds) => failedIds.length));
      expect(quorum.countToleratedFailures(({ id }) => !downIds.includes(id))).toBe(
        Math.max(0, minFailureCount - 1),
      );
    }),
    PROPERTY_OPTIONS,
  );
});
