import { type ErrorCode, MetaError } from "../../../src/common/errors.ts";
import type { MetaNode } from "../../../src/node/node.ts";
import type { Command, RetryId } from "../../../src/protocol/commands.ts";
import { encodeWriteRequest } from "../../../src/protocol/codec/encode-commands.ts";
import { keyFromText, keyToText, getPrefixRange } from "../../../src/protocol/key.ts";
import type { CommandResult, KeyedRecord } from "../../../src/protocol/results.ts";
import { addsData } from "../../../src/protocol/validate.ts";
import type { ConsensusChecker } from "../checks/consensus-checker.ts";
import { getAncestorAt } from "../checks/entry-tree.ts";
import type { ReferenceState, AppliedEntry } from "../checks/reference-state.ts";
import { Violation } from "../checks/violation.ts";
import type { WriteLedger } from "../checks/write-ledger.ts";
import type { Simulation } from "../fakes/simulation.ts";
import type { Machine } from "../machine.ts";

export interface Checks {
  readonly consensus: ConsensusChecker;
  readonly reference: ReferenceState;
  readonly ledger: WriteLedger;
}

export interface WriteRequestOptions {
  readonly retry?: RetryId;
  readonly timeoutMs?: number;
  readonly cancelAfterMs?: number;
}

export type Outcome<T> = { value: T; error?: undefined } | { value?: undefined; error: ErrorCode };

/**
 * Reads and writes through a given member, and checks every response. A `MetaError` is returned as an `Outcome`, not
 * thrown.
 */
export class Client {
  readonly #simulation: Simulation;
  readonly #checks: Checks;

  constructor(simulation: Simulation, checks: Checks) {
    this.#simulation = simulation;
    this.#checks = checks;
  }

  async write(
    machine: Machine,
    command: Command,
    { retry, timeoutMs = 3000, cancelAfterMs = Infinity }: WriteRequestOptions = {},
  ): Promise<Outcome<CommandResult> & { appliedEntry?: AppliedEntry }> {
    const simulation = this.#simulation;
    const { ledger } = this.#checks;
    const writeId = ledger.registerWrite();
    const writeRequest = encodeWriteRequest({
      author: { user: "", address: writeId },
      retry,
      commands: [command],
    });
    const cancelAtMs = simulation.nowMs + cancelAfterMs;
    const options = {
      timeoutMs,
      addsData: addsData(command),
      isCancelled: () => simulation.nowMs >= cancelAtMs,
    };
    simulation.trace?.(`${writeId} ${command.kind} through ${machine.name}`);
    const outcome = await captureOutcome(
      machine.sendRequest((node) => node.write(writeRequest, options), timeoutMs + 200),
    );
    simulation.trace?.(`${writeId} ${outcome.error ?? "acknowledged"}`);
    simulation.countEvent(`writes ${outcome.error ?? "acknowledged"}`);
    if (outcome.value)
      return { value: outcome.value[0]!, appliedEntry: ledger.recordAcknowledged(writeId, outcome.value) };
    if (outcome.error !== "OUTCOME_UNKNOWN") ledger.recordRejected(writeId, outcome.error);
    return { error: outcome.error };
  }

  /** Reads every record linearizably, and returns the values by key. */
  async read(machine: Machine, timeoutMs = 4000): Promise<Outcome<Record<string, string>>> {
    const { consensus, reference } = this.#checks;
    const committedAtStart = consensus.committed;
    const { value: read, error } = await captureOutcome(machine.sendRequest(listAllRecords, timeoutMs));
    this.#simulation.trace?.(`read through ${machine.name}: ${error ?? `at ${read.applied.index}`}`);
    this.#simulation.countEvent(`reads ${error ?? "succeeded"}`);
    if (!read) return { error };
    const { entry, records } = reference.getAppliedEntry(read.applied);
    if (
      getAncestorAt(entry, committedAtStart.index) !== committedAtStart &&
      entry.membership.epoch <= committedAtStart.membership.epoch
    ) {
      throw new Violation(
        "StaleRead",
        `${machine.name} read at ${entry.index} after ${committedAtStart.index} was committed`,
      );
    }
    const matchesReference = ({ key, record }: KeyedRecord) =>
      records.get(key)?.seq === record.seq && records.get(key)!.value.equals(record.value);
    if (read.listedRecords.length !== records.size || !read.listedRecords.every(matchesReference)) {
      throw new Violation(
        "WrongResult",
        `${machine.name} lists records that differ from the reference state at index ${entry.index}`,
      );
    }
    return {
      value: Object.fromEntries(
        read.listedRecords.map(({ key, record }) => [keyToText(key), `${record.value}`]),
      ),
    };
  }
}

async function listAllRecords(node: MetaNode) {
  await node.ensureLinearizable();
  const view = node.state.openView();
  const { applied } = node.getStatus();
  const listedRecords: KeyedRecord[] = [];
  try {
    for await (const batch of view.list(getPrefixRange(keyFromText("")))) listedRecords.push(...batch);
  } finally {
    await view.close();
  }
  return { applied, listedRecords };
}

export async function captureOutcome<T>(call: Promise<T>): Promise<Outcome<T>> {
  try {
    return { value: await call };
  } catch (error) {
    if (error instanceof MetaError) return { error: error.code };
    throw error;
  }
}
