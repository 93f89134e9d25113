import * as fc from "fast-check";
import { expect, test } from "vitest";
import { PrefixSet } from "../../src/access/prefix-set.ts";
import { keyFromText, getPrefixRange, getSingleKeyRange } from "../../src/protocol/key.ts";
import {
  createAccessControl,
  appUser,
  getCredentials,
  LOOPBACK,
  adminUser,
  createAccessSettings,
} from "./fixture.ts";

const { access } = createAccessControl(createAccessSettings(appUser, adminUser));
const caller = await access.authenticateWithPassword(LOOPBACK, getCredentials(appUser));
const admin = await access.authenticateWithPassword(LOOPBACK, getCredentials(adminUser));

const KEYS = {
  both: "app/k",
  readOnly: "shared/k",
  writeOnly: "inbox/k",
  neither: "other/k",
  shorterThanPrefix: "app",
};
const READ = ["both", "readOnly"];
const WRITE = ["both", "writeOnly"];
const BOTH = ["both"];

const value = Buffer.from("v");
const createTransaction = (operation, withRecords = false) => ({
  kind: "transaction",
  withRecords,
  branches: [{ operations: [] }, { operations: [{ kind: "get", key: KEYS.both }, operation] }],
});
const createConditionalTransaction = (predicate) => ({
  kind: "transaction",
  withRecords: false,
  branches: [
    { predicate: { kind: "all", children: [{ kind: "any", children: [predicate] }] }, operations: [] },
  ],
});

function isAllowed(check: () => void): boolean {
  try {
    check();
    return true;
  } catch (error) {
    if (error.code !== "PERMISSION_DENIED") throw error;
    return false;
  }
}

test.each([
  ["a get", READ, (key) => createTransaction({ kind: "get", key })],
  ["a put", WRITE, (key) => createTransaction({ kind: "put", key, value })],
  [
    "a put that returns the previous value",
    BOTH,
    (key) => createTransaction({ kind: "put", key, value }, true),
  ],
  ["a put on a seq", BOTH, (key) => createTransaction({ kind: "put", key, value, ifSeq: 0n })],
  ["a delete", WRITE, (key) => createTransaction({ kind: "delete", key })],
  [
    "a delete that returns the previous value",
    BOTH,
    (key) => createTransaction({ kind: "delete", key }, true),
  ],
  ["a delete on a seq", BOTH, (key) => createTransaction({ kind: "delete", key, ifSeq: 0n })],
  ["a delete by prefix", WRITE, (key) => createTransaction({ kind: "deletePrefix", key })],
  ["an increment", BOTH, (key) => createTransaction({ kind: "increment", key, delta: 0n, floor: 0n })],
  [
    "a sequential key",
    WRITE,
    (key) => createTransaction({ kind: "putSequential", key, counterKey: KEYS.both, value }),
  ],
  [
    "a sequential key's counter",
    BOTH,
    (counterKey) => createTransaction({ kind: "putSequential", key: KEYS.both, counterKey, value }),
  ],
  [
    "a condition on a seq",
    READ,
    (key) => createConditionalTransaction({ kind: "seq", key, comparison: "eq", given: 0n }),
  ],
  [
    "a condition on a value",
    READ,
    (key) => createConditionalTransaction({ kind: "value", key, comparison: "lt", given: value }),
  ],
  [
    "a condition on a count",
    READ,
    (key) => createConditionalTransaction({ kind: "keysWithPrefix", key, comparison: "eq", given: 0n }),
  ],
  [
    "a condition on a lock",
    READ,
    (key) => createConditionalTransaction({ kind: "holdsLock", key, token: 1 }),
  ],
  ["acquiring a lock", WRITE, (key) => ({ kind: "acquire", key, lease: 1, permits: 1, value, wait: true })],
  ["releasing a lock", WRITE, (key) => ({ kind: "release", key, ticket: 1 })],
])("%s is allowed on exactly the keys that are %j", (_, expectedKeys, createCommand) => {
  const listAllowedKeys = (principal) =>
    Object.keys(KEYS).filter((name) => isAllowed(() => principal.checkCommand(createCommand(KEYS[name]))));

  expect(listAllowedKeys(caller)).toEqual(expectedKeys);
  expect(listAllowedKeys(admin)).toEqual(Object.keys(KEYS));
});

test("a range must lie within one readable prefix", () => {
  const canReadRange = (range) => isAllowed(() => caller.checkReadRange(range));

  expect(
    [getPrefixRange("app/"), getSingleKeyRange("shared/k"), { start: "app/", end: "app0" }].map(canReadRange),
  ).not.toContain(false);
  expect(
    [
      getPrefixRange(""),
      getPrefixRange("app"),
      getPrefixRange("inbox/"),
      { start: "app/", end: "app0\0" },
      { start: "app/", end: "shared0" },
    ].map(canReadRange),
  ).not.toContain(true);
});

test("no range that a prefix covers contains a key without that prefix", async () => {
  const text = fc.string({ unit: fc.constantFrom("a", "b", "\0", "\x7f", "ÿ", "Ā", "😀"), maxLength: 2 });
  const property = fc.property(text, text, text, text, (prefix, startSuffix, endText, keyText) => {
    const [start, end, key] = [prefix + startSuffix, endText, keyText].map(keyFromText);
    const isCovered = new PrefixSet([prefix]).covers({ start, end });
    return !isCovered || key < start || key >= end || keyText.startsWith(prefix);
  });
  await fc.assert(property, { numRuns: 5000, seed: 1 });
});

test("admin actions and features require an admin user, and no caller may submit internal commands", () => {
  const setFeature = { kind: "setFeature", feature: "f", enabled: true } as const;

  expect(() => caller.checkAdmin("export the data")).toThrow('user "app" may not export the data');
  expect([caller, admin].map((principal) => isAllowed(() => principal.checkCommand(setFeature)))).toEqual([
    false,
    true,
  ]);
  for (const kind of ["noteDigest", "newEpoch", "setClusterVersion", "refuse"])
    expect(isAllowed(() => admin.checkCommand({ kind }))).toBe(false);
});

test("every admin action is logged with its caller, and read-only inspection is not", async () => {
  const { access, log } = createAccessControl(createAccessSettings(adminUser));
  const caller = await access.authenticateWithPassword(LOOPBACK, getCredentials(adminUser));

  caller.checkInspect();
  caller.checkAdmin("take a backup");
  caller.checkCommand({ kind: "setFeature", feature: "f", enabled: true });

  expect(log.map((line) => JSON.parse(line))).toMatchObject([
    { action: "take a backup", by: "ops at 127.0.0.1" },
    { action: "set features", by: "ops at 127.0.0.1" },
  ]);
});
