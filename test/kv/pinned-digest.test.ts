import { expect, test } from "vitest";
import { EMPTY_SUMMARY, encodeSummaryRow } from "../../src/kv/tables/summary.ts";
import { type Command, createSingleOperationCommand } from "../../src/protocol/commands.ts";
import { LIMITS } from "../../src/protocol/limits.ts";
import { COMMAND, OPERATION_KINDS, PREDICATE_KINDS } from "../../src/protocol/codec/tags.ts";
import { MemoryRowStore } from "../support/memory-row-store.ts";
import {
  get,
  increment,
  key,
  TestStateMachine,
  generateNumbered,
  put,
  remove,
  deletePrefix,
  transaction,
} from "./harness.ts";

const DIGEST_MISMATCH_MESSAGE =
  "The same log now produces a different state, so members of two releases would diverge during a rolling upgrade. " +
  "Revert the change, or gate it on a new cluster version. To cover new behaviour, append a step and keep these digests";

/** The digest after each step. The first mismatch identifies the step whose behaviour changed. */
const VERSION_1_DIGESTS = {
  "a session and leases": "00035c0c89223626fc94",
  locks: "000551f334db48ddb374",
  operations: "000c1d9494ee1128c062",
  conditions: "000cc7d51b2b07629986",
  "a release": "000d47ac7dbe3a02b036",
  "expiry and a renewal": "0009e19a130a3314ed2e",
  features: "0009e6ddada3f0b36c9c",
  endings: "0008546b2a7ce2ebcab6",
  "a noted digest": "0008e3f778691331cf1c",
  "a member's refusal": "000b37cb573950d51699",
  "no such lease": "000be285b98da10f1333",
  "another's lease": "000ccfc849d5199a01a6",
  "another's session": "000da09298d3e840040c",
  "another's ticket": "000e4a04e44b215f0cb3",
  "other permits": "000efd2b03c2d0850919",
  "too long a key": "00105a59fe74a2c4ac8c",
  "too much returned": "0010899b48b586f80d81",
  "too much touched": "001116e34f4d7722082b",
  "crowded out": "0011c082476abe3d0094",
  "too many features": "00128d1b67a2905ea870",
  "too much in locks": "0113ee3b412660c5bfb6",
  "too many leases": "c475ec534e3700dd0279",
  "a new epoch": "000441b3986dcee2c69c",
  "no seq left": "0005107fcbb0dc74781d",
  "cluster version 2": "000546881e6ea8ad59fc",
};

/** Only the steps that store a refusal differ. */
const VERSION_2_DIGESTS = {
  ...VERSION_1_DIGESTS,
  "a member's refusal": "000a9584f7a750d51699",
  "no such lease": "000abfe5f94ba10f1333",
  "another's lease": "000b37e75a89199a01a6",
  "another's session": "000bd53e9321e840040c",
  "another's ticket": "000c2ced204f215f0cb3",
  "other permits": "000d79d6781dd0850919",
  "too long a key": "000e1a02a5d2a2c4ac8c",
  "too much returned": "000ef655ea2086f80d81",
  "too much touched": "000f27186afa7722082b",
  "crowded out": "000ea5a0dc5cbe3d0094",
  "too many features": "000f24c5040f905ea870",
  "too much in locks": "011083547a8360c5bfb6",
  "too many leases": "c473140bd59000dd0279",
  "no seq left": "00053c11243ddc74781d",
  "cluster version 2": "0005c9c9c1a9a8ad59fc",
};

const MIB = 1024 * 1024;

const acquire = (name: string, lease: number, overrides = {}): Command => ({
  kind: "acquire",
  key: key(name),
  lease,
  permits: 1,
  value: Buffer.from("caf\u00e9"),
  wait: true,
  ...overrides,
});
const putSequential = (prefix: string) => ({
  ...put(prefix),
  kind: "putSequential",
  counterKey: key("counter"),
});
const createCondition = (kind: string, name: string, given) => ({
  kind,
  key: key(name),
  comparison: "ge",
  given,
});
const setFeature = (name: string, enabled = true): Command => ({
  kind: "setFeature",
  feature: name,
  enabled,
});

function collectKinds(value): string[] {
  if (typeof value !== "object" || Buffer.isBuffer(value)) return [];
  return [value.kind ?? [], ...Object.values(value).map(collectKinds)].flat();
}

/** Sends every step in a session that retains all results, so that every result affects the digest. */
class DigestRecorder {
  readonly machine: TestStateMachine;
  readonly digests: Record<string, string> = {};
  /** `operation` is the wire encoding of a single-operation transaction. */
  readonly kinds = new Set(["operation"]);
  #session = 0;
  #number = 0;

  constructor(machine: TestStateMachine) {
    this.machine = machine;
  }

  async openSession() {
    this.#session = (await this.machine.runCommand({ kind: "openSession" })).session;
    this.#number = 0;
  }

  async runStep(name: string, ...commands: Command[]) {
    const results = await this.#send(name, commands);
    expect(results.filter(({ kind }) => kind === "refused")).toEqual([]);
    return results;
  }

  /** Runs a step whose last command must be rejected with `code`. */
  async runRejectedStep(name: string, code: string, ...commands: Command[]) {
    expect((await this.#send(name, commands)).at(-1), name).toMatchObject({ code });
  }

  async repeat(count: number, command: Command) {
    for (let remainingCount = count; remainingCount > 0; remainingCount -= LIMITS.batchCommands)
      await this.machine.applyBatch(Array(Math.min(remainingCount, LIMITS.batchCommands)).fill(command));
  }

  async #send(name: string, commands: Command[]) {
    const retry = { session: this.#session, number: ++this.#number, firstPendingSequence: 1 };
    const results = await this.machine.applyBatch(commands, retry);
    for (const kind of collectKinds(commands)) this.kinds.add(kind);
    this.digests[name] = this.machine.state.computeDigest();
    return results;
  }
}

async function runSuccessfulCommands(recorder: DigestRecorder) {
  const [{ session }, { lease }, { lease: shortLease }] = await recorder.runStep(
    "a session and leases",
    { kind: "openSession" },
    { kind: "grantLease", ttlMs: 10_000 },
    { kind: "grantLease", ttlMs: 50 },
  );
  const [holder] = await recorder.runStep(
    "locks",
    acquire("lock", lease),
    acquire("lock", shortLease),
    acquire("lock", lease),
    acquire("lock", lease, { wait: false }),
  );
  await recorder.runStep(
    "operations",
    transaction([put("a"), put("a", "again"), put("a", "no", { ifSeq: 0n }), get("a"), get("absent")]),
    transaction([put("ttl", "v", { ttlMs: 50n }), put("dated", "v", { expireAt: 1_900_000_000n })]),
    transaction([put("leased", "v", { lease }), put("brief", "v", { lease: shortLease })]),
    transaction([put("p/1"), put("p/2"), put("p/3"), remove("p/1"), remove("p/1"), deletePrefix("p/")]),
    createSingleOperationCommand(increment("n", 7n)),
    createSingleOperationCommand(putSequential("queue/")),
  );
  const children = [
    createCondition("seq", "a", 1n),
    createCondition("keysWithPrefix", "queue/", 1n),
    { kind: "any", children: [createCondition("value", "a", Buffer.from("a"))] },
    { kind: "holdsLock", key: key("lock"), token: holder.token },
  ];
  await recorder.runStep(
    "conditions",
    transaction([put("held")], { kind: "all", children }),
    transaction([put("failed")], createCondition("seq", "absent", 1n)),
  );
  await recorder.runStep("a release", { kind: "release", key: key("lock"), ticket: holder.ticket });
  recorder.machine.advanceClocks(100);
  await recorder.runStep("expiry and a renewal", { kind: "renewLease", lease });
  await recorder.runStep(
    "features",
    setFeature("b"),
    setFeature("a"),
    setFeature("c"),
    setFeature("b", false),
  );
  await recorder.runStep("endings", { kind: "revokeLease", lease }, { kind: "closeSession", session });
  await recorder.runStep("a noted digest", { kind: "noteDigest" });
}

async function runInvalidCommands(recorder: DigestRecorder) {
  const { machine } = recorder;
  machine.user = "other";
  const { session } = await machine.runCommand({ kind: "openSession" });
  const otherUsersLease = await machine.grantLease();
  const { ticket } = await machine.runCommand(acquire("theirs", otherUsersLease));
  machine.user = "";
  const lease = await machine.grantLease();
  await recorder.runRejectedStep("a member's refusal", "INVALID_ARGUMENT", {
    kind: "refuse",
    code: "INVALID_ARGUMENT",
    message: "no",
  });
  await recorder.runRejectedStep("no such lease", "LEASE_NOT_FOUND", { kind: "renewLease", lease: 999 });
  await recorder.runRejectedStep("another's lease", "PERMISSION_DENIED", {
    kind: "revokeLease",
    lease: otherUsersLease,
  });
  await recorder.runRejectedStep("another's session", "PERMISSION_DENIED", { kind: "closeSession", session });
  await recorder.runRejectedStep("another's ticket", "PERMISSION_DENIED", {
    kind: "release",
    key: key("theirs"),
    ticket,
  });
  await recorder.runRejectedStep(
    "other permits",
    "INVALID_ARGUMENT",
    acquire("theirs", lease, { permits: 2 }),
  );
}

async function exceedLimits(recorder: DigestRecorder) {
  const { machine } = recorder;
  const expectLimitExceeded = (name: string, command: Command) =>
    recorder.runRejectedStep(name, "LIMIT_EXCEEDED", command);
  const createReadTransaction = (count: number) => transaction(Array(count).fill(get("large")));
  await machine.runOperations(put("large", Buffer.alloc(MIB)));
  await expectLimitExceeded(
    "too long a key",
    createSingleOperationCommand(putSequential("k".repeat(LIMITS.keyBytes))),
  );
  await expectLimitExceeded("too much returned", createReadTransaction(LIMITS.resultBytes / MIB + 1));
  const children = Array(LIMITS.accessedBytes / MIB).fill(createCondition("seq", "large", 1n));
  await expectLimitExceeded("too much touched", transaction([], { kind: "all", children }));
  await recorder.runRejectedStep(
    "crowded out",
    "OVERLOADED",
    createReadTransaction(LIMITS.batchResultBytes / MIB + 1),
    createReadTransaction(1),
  );

  await machine.applyBatch(generateNumbered(LIMITS.features, setFeature));
  await expectLimitExceeded("too many features", setFeature("more"));
  const acquireCommand = acquire("full", await machine.grantLease(), {
    value: Buffer.alloc(LIMITS.lockValueBytes, "v"),
  });
  await recorder.repeat(LIMITS.lockBytes / LIMITS.lockValueBytes, acquireCommand);
  await expectLimitExceeded("too much in locks", acquireCommand);
  await recorder.repeat(LIMITS.leases, { kind: "grantLease", ttlMs: 1000 });
  await expectLimitExceeded("too many leases", { kind: "grantLease", ttlMs: 1000 });
}

async function startNewEpoch(recorder: DigestRecorder) {
  await recorder.runStep("a new epoch", { kind: "newEpoch" });
  await recorder.openSession();
  await recorder.runRejectedStep("no seq left", "LIMIT_EXCEEDED", createSingleOperationCommand(put("last")));
}

test.each([
  [1, VERSION_1_DIGESTS],
  [2, VERSION_2_DIGESTS],
])(
  "at cluster version %i, every command and every stored refusal produces its pinned digest",
  async (clusterVersion, expectedDigests) => {
    const store = new MemoryRowStore();
    // High enough that a new epoch exhausts the seq counter.
    store.write([encodeSummaryRow({ ...EMPTY_SUMMARY, clusterVersion, lastSeq: 2 ** 53 - 2 ** 20 })]);
    const recorder = new DigestRecorder(await TestStateMachine.open(store));
    await recorder.openSession();
    for (const runSteps of [runSuccessfulCommands, runInvalidCommands, exceedLimits, startNewEpoch])
      await runSteps(recorder);
    await recorder.runStep("cluster version 2", { kind: "setClusterVersion", version: 2 });

    expect(recorder.digests, DIGEST_MISMATCH_MESSAGE).toEqual(expectedDigests);
    const allKinds = [...Object.keys(COMMAND), ...OPERATION_KINDS, ...PREDICATE_KINDS];
    const uncoveredKinds = allKinds.filter((kind) => kind && !recorder.kinds.has(kind));
    expect(uncoveredKinds, "every kind needs a step").toEqual([]);
  },
);
