import { assertDefined } from "../../src/common/assert.ts";
import { hasCode, getErrorMessage, MetaError } from "../../src/common/errors.ts";
import type { Logger } from "../../src/common/logger.ts";
import type { Environment, NodeSettings, Timings } from "../../src/node/interfaces/environment.ts";
import type { PeerMessage, MessageHeader } from "../../src/node/interfaces/network.ts";
import { type MetaNode, startNode } from "../../src/node/node.ts";
import type { NodeStatus } from "../../src/node/interfaces/status.ts";
import type { Entry } from "../../src/raft/entry.ts";
import { Violation } from "./checks/violation.ts";
import { Drive, type UnsyncedWriteOutcome } from "./fakes/drive.ts";
import { createFakeClock } from "./fakes/fake-clock.ts";
import { FakeDisk, type DirectoryHost } from "./fakes/fake-disk.ts";
import type { FakeNetwork, Host, Port } from "./fakes/fake-network.ts";
import { FakeProcess } from "./fakes/fake-process.ts";
import { createEmptyDirectory, type Directory } from "./fakes/directory.ts";
import type { Simulation } from "./fakes/simulation.ts";

const CLIENT_LATENCY_MS = 0.3;
const NO_TIMINGS: Timings = { recordLogSync() {}, recordStateFlush() {}, recordCommit() {} };

/** The services and hooks that a machine uses from its cluster. */
export interface ClusterContext {
  readonly simulation: Simulation;
  readonly network: FakeNetwork;
  fence(caller: Machine, ids: readonly number[]): Promise<boolean>;
  onSend(machine: Machine, header: MessageHeader, message: PeerMessage): void;
  onAppended(machine: Machine, entries: readonly Entry[]): void;
  /** Called after each scheduler event in which `node` ran. */
  onNodeEvent(machine: Machine, node: MetaNode): void;
}

/** One host with its data directory, and the real node that runs on it. */
export class Machine implements Host, DirectoryHost {
  readonly id: number;
  readonly name: string;
  settings: NodeSettings;
  readonly drive: Drive;
  directory: Directory;
  powered = true;
  port: Port | undefined;
  /** Undefined until the node has started, and after its process exits. */
  node: MetaNode | undefined;
  /** The settings of the last start. A change to `settings` takes effect at the next start. */
  activeSettings: NodeSettings | undefined;
  clockSkewMs = 0;
  /** The speed of the monotonic clock relative to simulated time. Takes effect at the next start. */
  clockRate = 1;
  /** The error with which the last process exited, if it failed. */
  exitError: unknown;
  /** The structured fields of each line that the node logged at level `warn` or `error`. */
  readonly loggedWarnings: object[] = [];
  readonly #cluster: ClusterContext;
  #process: FakeProcess | undefined;

  constructor(cluster: ClusterContext, id: number, settings: NodeSettings) {
    this.id = id;
    this.settings = settings;
    this.#cluster = cluster;
    this.name = `n${id}`;
    this.drive = new Drive(cluster.simulation, this.name);
    this.directory = this.#createDirectory();
    cluster.network.assignAddress(this.address, this);
  }

  get address(): string {
    return this.settings.addresses.raft;
  }

  get isUp(): boolean {
    return this.#process?.alive ?? false;
  }

  get isPaused(): boolean {
    return this.isUp && this.#process!.paused;
  }

  getStatus(): NodeStatus {
    return assertDefined(this.node, `the running node of ${this.name}`).getStatus();
  }

  start(): void {
    if (this.isUp) return;
    const { simulation } = this.#cluster;
    this.#trace("starts");
    const process: FakeProcess = new FakeProcess(simulation, () => {
      if (process.alive && this.node) this.#cluster.onNodeEvent(this, this.node);
    });
    this.#process = process;
    this.powered = true;
    this.exitError = undefined;
    process.schedule(simulation.random.uniform(1, 10), () => {
      this.#boot(process).catch((error: unknown) => this.#exit(process, error));
    });
  }

  /** Like `kill -9`, except that unsynced writes may be lost too. Peers get "connection refused". */
  crash(unsynced: UnsyncedWriteOutcome = "either"): void {
    if (!this.isUp) return;
    this.#trace("exits");
    this.node = this.port = undefined;
    this.#process!.exit();
    this.drive.crash(unsynced);
    if (this.powered) this.#cluster.network.refuseConnections(this.address);
  }

  /** Like `crash`, but peers get no "connection refused" and must time out. */
  losePower(unsynced: UnsyncedWriteOutcome = "either"): void {
    this.powered = false;
    this.crash(unsynced);
  }

  /** Sends SIGTERM. The shutdown is complete once `isUp` is false. */
  stop(): void {
    const process = this.#process;
    this.#trace("receives SIGTERM");
    process?.schedule(0, () => {
      if (!this.node) return this.crash();
      this.node.stop().then(
        () => process.alive && this.crash("kept"),
        (error: unknown) => this.#exit(process, error),
      );
    });
  }

  /** Sends SIGSTOP. */
  pause(): void {
    this.#trace("is paused");
    this.#process?.pause();
  }

  resume(): void {
    if (this.isPaused) this.#trace("is resumed");
    this.#process?.resume();
  }

  wipeDirectory(): void {
    this.crash();
    this.#trace("is wiped");
    this.directory = this.#createDirectory();
  }

  /** Marks the directory as corrupt, which is what the real store reports at the next start. */
  corruptDirectory(): void {
    this.crash();
    this.#trace("is corrupted");
    this.directory.quarantineReason = { kind: "damaged", reason: "a record fails its checksum" };
  }

  changeAddress(address: string): void {
    this.crash();
    this.#trace(`moves to ${address}`);
    this.#cluster.network.unassignAddress(this.address, this);
    this.settings = { ...this.settings, addresses: { raft: address } };
    this.#cluster.network.assignAddress(address, this);
  }

  /**
   * Runs `operation` on the node as a client request. Rejects with `UNAVAILABLE` if the node is down, and with
   * `OUTCOME_UNKNOWN` on a timeout or if the process exits first.
   */
  sendRequest<T>(
    operation: (node: MetaNode, process: FakeProcess) => T | Promise<T>,
    timeoutMs = 20_000,
  ): Promise<T> {
    const { scheduler } = this.#cluster.simulation;
    const { promise, resolve, reject } = Promise.withResolvers<T>();
    const { node } = this;
    const process = this.#process;
    if (!node || !process) {
      scheduler.schedule(CLIENT_LATENCY_MS, () =>
        reject(new MetaError("UNAVAILABLE", `${this.name} is down`)),
      );
      return promise;
    }
    const respond = (settle: () => void) => {
      cancelTimeout();
      removeExitListener();
      scheduler.schedule(CLIENT_LATENCY_MS, settle);
    };
    const failWithUnknownOutcome = () =>
      respond(() => reject(new MetaError("OUTCOME_UNKNOWN", `${this.name} did not respond`)));
    const cancelTimeout = scheduler.schedule(timeoutMs, failWithUnknownOutcome);
    const removeExitListener = process.onExit(failWithUnknownOutcome);
    const handleError = (error: unknown) => {
      if (!(error instanceof MetaError)) scheduler.abort(error);
      else if (process.alive) respond(() => reject(error));
    };
    process.schedule(CLIENT_LATENCY_MS, () => {
      new Promise<T>((resolveOperation) => resolveOperation(operation(node, process))).then(
        (value) => process.alive && respond(() => resolve(value)),
        handleError,
      );
    });
    return promise;
  }

  onSend(header: MessageHeader, message: PeerMessage): void {
    this.#cluster.onSend(this, header, message);
  }

  onAppended(entries: readonly Entry[]): void {
    this.#cluster.onAppended(this, entries);
  }

  async #boot(process: FakeProcess): Promise<void> {
    const { simulation, network } = this.#cluster;
    const environment: Environment = {
      disk: new FakeDisk(this, process, simulation.random.id()),
      network: network.attach(this, process),
      clock: createFakeClock(simulation, process, () => this.clockSkewMs, this.clockRate),
      random: simulation.random,
      logger: this.#createLogger(),
      timings: NO_TIMINGS,
      fence: async (ids) => {
        const allStopped = await this.#cluster.fence(this, ids);
        await process.sleep(1);
        return allStopped;
      },
      restart: () => {
        if (!process.alive) return;
        this.crash();
        this.start();
      },
      fail: (error) => this.#exit(process, error),
    };
    const node = await startNode(environment, (this.activeSettings = this.settings));
    if (!process.alive) return;
    this.node = node;
    this.port = { process, handler: node.peerHandler };
    node.start();
  }

  /** A node may exit on a disk failure or on a configuration error. Any other error is a `NodeFailed` violation. */
  #exit(process: FakeProcess, error: unknown): void {
    if (!process.alive) return;
    this.#trace(`exits: ${getErrorMessage(error)}`);
    this.exitError = error;
    this.crash();
    if (hasCode(error, "WRITE_FAILED", "DATA_DAMAGED", "INVALID_CONFIG", "WRONG_CLUSTER")) return;
    const violation = new Violation("NodeFailed", `${this.name}: ${getErrorMessage(error)}`, {
      cause: error,
    });
    this.#cluster.simulation.scheduler.abort(violation);
  }

  #createLogger(): Logger {
    const { simulation } = this.#cluster;
    const logInfo = (fields: object, message: string) => {
      simulation.countEvent(`logged: ${message}`);
      simulation.trace?.(`${this.name} logs: ${message} ${JSON.stringify(fields)}`);
    };
    const logWarning = (fields: object, message: string) => {
      this.loggedWarnings.push(fields);
      logInfo(fields, message);
    };
    return { debug: logInfo, info: logInfo, warn: logWarning, error: logWarning };
  }

  #createDirectory(): Directory {
    return createEmptyDirectory({
      id: this.id,
      incarnation: this.#cluster.simulation.random.id(),
      clusterId: "",
    });
  }

  #trace(text: string): void {
    this.#cluster.simulation.trace?.(`${this.name} ${text}`);
  }
}
