import { assertDefined } from "../../src/common/assert.ts";
import { hasCode } from "../../src/common/errors.ts";
import { verifyAllRows } from "../../src/kv/verify-rows.ts";
import type { NodeSettings } from "../../src/node/interfaces/environment.ts";
import type { Network, PeerMessage, MessageHeader } from "../../src/node/interfaces/network.ts";
import type { MetaNode } from "../../src/node/node.ts";
import { MAX_CLUSTER_VERSION } from "../../src/protocol/cluster-version.ts";
import type { Entry } from "../../src/raft/entry.ts";
import { findMember, type Membership } from "../../src/raft/membership.ts";
import { ConsensusChecker } from "./checks/consensus-checker.ts";
import { ReferenceState } from "./checks/reference-state.ts";
import { Violation } from "./checks/violation.ts";
import { WriteLedger } from "./checks/write-ledger.ts";
import { formatLogId } from "./fakes/format-message.ts";
import { FakeNetwork } from "./fakes/fake-network.ts";
import { FakeProcess } from "./fakes/fake-process.ts";
import { getEntry, type Directory } from "./fakes/directory.ts";
import type { Simulation } from "./fakes/simulation.ts";
import { Machine, type ClusterContext } from "./machine.ts";
import { type Checks, Client } from "./workload/client.ts";

/** The default timeout of `waitUntil`, in simulated time. Far longer than any operation should take. */
const TIMEOUT_MS = 60_000;

export const DEFAULT_SETTINGS: Omit<NodeSettings, "addresses"> = {
  release: "0.2.0",
  maxClusterVersion: MAX_CLUSTER_VERSION,
  autoUpgrade: true,
  single: false,
  join: [],
  learner: false,
  heartbeatMs: 100,
  readMode: "quorum",
  flushBytes: 1_000_000,
  flushAgeMs: 3000,
  cacheBytes: 100_000,
  watchHistoryBytes: 100_000,
  keepLogBytes: 1_000_000,
  catchUpLogBytes: 10_000_000,
  minFreeBytes: 1_000_000,
  watchdog: {
    mode: "alert",
    deadVoterTimeoutMs: 5000,
    minVoters: 3,
    maxQuorumLossMs: 4000,
    recoveryDelayMs: 1000,
    canFence: true,
  },
};

/** The machines of one cluster, with every checker attached. The `async` methods advance simulated time. */
export class Cluster implements ClusterContext {
  readonly simulation: Simulation;
  readonly network: FakeNetwork;
  readonly machines: Machine[] = [];
  readonly checks: Checks;
  readonly client: Client;
  /** Called when the fence command runs, before it checks whether `targets` have stopped. */
  onFence: ((targets: readonly Machine[]) => void) | undefined;
  /** Called when a machine sends a message, so that a test can inject a fault at that moment. */
  onSent: ((machine: Machine, message: PeerMessage) => void) | undefined;
  /** The network interface of a command-line tool. */
  readonly operatorNetwork: Network;
  readonly #settings: Partial<NodeSettings>;
  readonly #lastApplied = new Map<Machine, { node: MetaNode; index: number }>();
  #uncheckedDirectory: Directory | undefined;

  constructor(
    simulation: Simulation,
    settings: Partial<NodeSettings> = {},
    network = new FakeNetwork(simulation),
  ) {
    this.simulation = simulation;
    this.network = network;
    this.#settings = settings;
    const operatorHost = { name: "operator", powered: true, port: undefined };
    this.operatorNetwork = network.attach(operatorHost, new FakeProcess(simulation, () => undefined));
    const ledger = new WriteLedger();
    const reference = new ReferenceState(simulation, (...args) => ledger.recordApplied(...args));
    const consensus = new ConsensusChecker(
      () => this.machines,
      (entry) => reference.commit(entry),
    );
    this.checks = { consensus, reference, ledger };
    this.client = new Client(simulation, this.checks);
  }

  /** The latest committed membership. */
  get membership(): Membership {
    return this.checks.consensus.committed.membership;
  }

  /** The unpaused machine that considers itself leader. If there are several, the one with the highest term. */
  get leader(): Machine | undefined {
    const leaders = this.machines.filter(({ node, id, isPaused }) => !isPaused && node?.leader?.id === id);
    return leaders.length > 1
      ? leaders.sort((a, b) => b.directory.vote.term - a.directory.vote.term)[0]
      : leaders[0];
  }

  get addresses(): string[] {
    return this.machines.map(({ address }) => address);
  }

  /** Creates a machine with an empty data directory, without starting it. */
  addMachine(id: number, settings: Partial<NodeSettings> = {}): Machine {
    const defaults = { ...DEFAULT_SETTINGS, ...this.#settings, join: this.addresses };
    const machine = new Machine(this, id, { ...defaults, addresses: { raft: `n${id}:1` }, ...settings });
    this.machines.push(machine);
    return machine;
  }

  /** Creates machines that share one config: `single` is set, and `join` lists all of them. */
  addBootstrapMachines(ids: readonly number[]): Machine[] {
    return ids.map((id) => this.addMachine(id, { single: true, join: ids.map((other) => `n${other}:1`) }));
  }

  isMember(machine: Machine): boolean {
    return (
      !machine.directory.quarantineReason &&
      findMember(this.membership, machine.directory.identity) !== undefined
    );
  }

  /** Disconnects the machines in `partition` from all other machines, in both directions. */
  isolate(...partition: Machine[]): void {
    this.simulation.trace?.(`isolate ${partition.map(({ name }) => name)}`);
    for (const otherMachine of this.machines.filter((machine) => !partition.includes(machine))) {
      for (const isolatedMachine of partition) this.network.disconnectBothWays(isolatedMachine, otherMachine);
    }
  }

  heal(): void {
    this.simulation.trace?.("restore all links");
    this.network.heal();
  }

  async runFor(durationMs: number): Promise<void> {
    await this.simulation.scheduler.runUntil(() => false, durationMs);
  }

  async waitUntil(description: string, condition: () => unknown, timeoutMs = TIMEOUT_MS): Promise<void> {
    if (await this.simulation.scheduler.runUntil(() => Boolean(condition()), timeoutMs)) return;
    throw new Violation("NoProgress", `timed out waiting until ${description}\n${this.formatStatus()}`);
  }

  /** Advances simulated time until `call` settles. */
  async waitForResult<T>(call: Promise<T>): Promise<T> {
    let isSettled = false;
    const markSettled = () => (isSettled = true);
    call.then(markSettled, markSettled);
    await this.waitUntil("the call settles", () => isSettled);
    return call;
  }

  /** Waits until `machines` are ready members in their final roles, and have applied every committed entry. */
  async waitForConvergence(machines: readonly Machine[] = this.machines): Promise<void> {
    const hasConverged = (machine: Machine) =>
      machine.node?.membership.version === this.membership.version &&
      machine.node.watches.index === this.checks.consensus.committed.index &&
      this.isMember(machine) &&
      !findMember(this.membership, machine.directory.identity)?.suspended;
    const areReady = () => machines.every((machine) => machine.getStatus().notReady === undefined);
    let nextCheckMs = 0;
    await this.waitUntil("the members converge", () => {
      if (this.simulation.nowMs < nextCheckMs || this.membership.outgoing || !machines.every(hasConverged))
        return false;
      nextCheckMs = this.simulation.nowMs + 20;
      return areReady();
    });
  }

  /** Checks each machine's stored rows against their digest, which is otherwise only updated incrementally. */
  async verifyStoredStates(): Promise<void> {
    for (const { name, directory } of this.machines) {
      const rows = [...directory.rows].sort(([a], [b]) => (a < b ? -1 : 1));
      const readBatches = async function* () {
        if (rows.length > 0) yield rows;
      };
      try {
        await verifyAllRows(readBatches());
      } catch (cause) {
        throw new Violation("StateDiverged", `the stored rows of ${name} do not match their digest`, {
          cause,
        });
      }
    }
  }

  formatStatus(): string {
    const formatMachine = (machine: Machine) => {
      if (!machine.node) return `  ${machine.name} is down ${machine.exitError ?? ""}`;
      const { phase, role, term, lastLog, commitIndex, membership, notReady } = machine.getStatus();
      const members = membership.members.map((member) => `${member.id}:${member.role}`);
      const log = `term ${term}, log ${formatLogId(lastLog)}, commit ${commitIndex}`;
      return `  ${machine.name} ${phase} ${role}, ${log}, members ${members}: ${notReady ?? "ready"}`;
    };
    return this.machines.map(formatMachine).join("\n");
  }

  /** A correct fence command: returns true only if all nodes in `ids` have stopped. A paused node has not stopped. */
  async fence(caller: Machine, ids: readonly number[]): Promise<boolean> {
    await this.simulation.scheduler.sleep(this.simulation.random.logUniform(1, 300));
    const targets = this.machines.filter(({ id }) => ids.includes(id));
    this.onFence?.(targets);
    const allStopped = targets.every(({ isUp }) => !isUp);
    this.simulation.trace?.(`${caller.name} fences ${ids}: ${allStopped}`);
    return allStopped;
  }

  onSend(machine: Machine, header: MessageHeader, message: PeerMessage): void {
    this.simulation.scheduler.runCheck(() => this.checks.consensus.recordSent(machine, header, message));
    this.onSent?.(machine, message);
  }

  onAppended(machine: Machine, entries: readonly Entry[]): void {
    this.simulation.scheduler.runCheck(() => this.checks.consensus.recordStored(machine, entries));
  }

  /** Disables the state checks for a directory that a scenario modifies on purpose. They resume after a rebuild. */
  disableStateChecks(machine: Machine): void {
    this.#uncheckedDirectory = machine.directory;
  }

  onNodeEvent(machine: Machine, node: MetaNode): void {
    if (machine.directory === this.#uncheckedDirectory) return;
    const { index } = node.watches;
    const last = this.#lastApplied.get(machine);
    if (last?.node === node && last.index === index) return;
    this.#lastApplied.set(machine, { node, index });
    // The entries that a forced recovery keeps are committed only together with the entry that starts the new epoch.
    const committedChange = getEntry(machine.directory, node.membership.version);
    if (
      committedChange?.membership?.epoch === node.membership.epoch &&
      node.membership.epoch > this.membership.epoch
    ) {
      this.checks.consensus.recordApplied(machine.name, committedChange, undefined);
    }
    // Prefer the stored entry, because `status()` is much slower.
    const applied = getEntry(machine.directory, index) ?? node.getStatus().applied;
    if (applied.index > 0)
      this.checks.consensus.recordApplied(machine.name, applied, getDigest(node, applied.index));
  }
}

/** Returns undefined while the node's state is unavailable. */
function getDigest(node: MetaNode, index: number): string | undefined {
  try {
    return assertDefined(
      node.state.appliedIndex === index ? node.state.computeDigest() : undefined,
      `the state at ${index}`,
    );
  } catch (error) {
    if (hasCode(error, "UNAVAILABLE")) return undefined;
    throw error;
  }
}
