import { setTimeout as sleep } from "node:timers/promises";
import { connect, type Lock, MetaError } from "../../src/client/index.ts";
import { Random } from "../../test/simulation/fakes/random.ts";
import type { NodeProcess } from "../../test/support/processes/node-process.ts";
import { FatalConditionError, waitUntil } from "../../test/support/processes/wait-until.ts";
import { ClientDriver } from "./drivers/client-driver.ts";
import { DatabendDriver } from "./drivers/databend-driver.ts";
import type { Driver } from "./drivers/driver.ts";
import type { Recorder } from "./recorder.ts";

/** Shorter than many outages, so that outcomes stay unknown. */
const SHORT_TIMEOUT_MS = 1500;
/** Longer than most outages, so that writes are retried through other members. */
const LONG_TIMEOUT_MS = 15_000;
const LOCK_TTL_MS = 1500;
/** Keeps the load light, so that the injected faults, not CPU contention, determine the behaviour. */
const MAX_THINK_TIME_MS = 400;

/**
 * The clients of one round. One client of each service is pinned to each member, because stale reads come from
 * partitioned members, which the two failover clients would leave.
 */
export class Workload {
  readonly #recorder: Recorder;
  readonly #failoverClient: ClientDriver;
  readonly #drivers: Driver[];
  readonly #loops: Promise<void>[] = [];
  /** By driver, the start time of its latest successful call. */
  readonly #lastSuccessStartMs = new Map<Driver, number>();
  #isStopping = false;
  #isClosed = false;
  #failure: Error | undefined;

  private constructor(recorder: Recorder, failoverClient: ClientDriver, drivers: Driver[]) {
    this.#recorder = recorder;
    this.#failoverClient = failoverClient;
    this.#drivers = drivers;
  }

  static async start(nodes: readonly NodeProcess[], recorder: Recorder, random: Random): Promise<Workload> {
    const openDriver = async (name: string, targetNodes: readonly NodeProcess[], timeoutMs: number) => {
      const options = {
        endpoints: targetNodes.map(({ grpcAddress }) => grpcAddress),
        discover: targetNodes.length > 1,
        timeoutMs,
      };
      return new ClientDriver(name, await waitUntil(`${name} to connect`, () => connect(options)));
    };
    const longTimeoutClient = await openDriver("long-timeout client", nodes, LONG_TIMEOUT_MS);
    const shortTimeoutClient = await openDriver("short-timeout client", nodes, SHORT_TIMEOUT_MS);
    const pinnedDrivers = await Promise.all(
      nodes.map((node) => openDriver(`client at ${node.id}`, [node], SHORT_TIMEOUT_MS)),
    );
    const databendDrivers = nodes.map(
      ({ id, grpcAddress }) => new DatabendDriver(`databend at ${id}`, grpcAddress, SHORT_TIMEOUT_MS),
    );

    const workload = new Workload(recorder, longTimeoutClient, [
      longTimeoutClient,
      shortTimeoutClient,
      ...pinnedDrivers,
      ...databendDrivers,
    ]);
    const forkRandom = () => new Random(random.integer(0, 2 ** 31));
    for (const driver of workload.#drivers) workload.#trackLoop(workload.#runCallLoop(driver, forkRandom()));
    for (const driver of [shortTimeoutClient, ...pinnedDrivers])
      workload.#trackLoop(workload.#runLockLoop(driver, forkRandom()));
    for (const driver of [
      longTimeoutClient,
      ...random.toShuffled(pinnedDrivers).slice(0, 2),
      ...random.toShuffled(databendDrivers).slice(0, 2),
    ])
      recorder.watch(driver).catch((error: unknown) => workload.#recordFailure(error));
    return workload;
  }

  /** Returns the clients with no successful call that started after `sinceMs`. Throws if a client has failed. */
  getStalledClients(sinceMs: number): string[] {
    if (this.#failure) throw new FatalConditionError("a client failed", { cause: this.#failure });
    return this.#drivers
      .filter((driver) => (this.#lastSuccessStartMs.get(driver) ?? 0) < sinceMs)
      .map(({ name }) => name);
  }

  /** Makes one write, and returns whether it was acknowledged. */
  tryWrite(): Promise<boolean> {
    return this.#recorder.increment(this.#failoverClient);
  }

  /** Stops the loops, and completes the history with the cluster's final state. */
  async finish(): Promise<void> {
    this.#isStopping = true;
    await Promise.all(this.#loops);
    const recorder = this.#recorder;
    const { history } = recorder;
    for (const group of history.callGroups.keys())
      await waitUntil("a last read", () => recorder.read(this.#failoverClient, group));
    await waitUntil("the counter", async () => {
      await recorder.readCounter(this.#failoverClient.meta.list(`${recorder.counterDirectory}/`));
      return true;
    });
    const haveCaughtUp = () =>
      Object.values(history.watches).every((observations) =>
        observations.some(
          (observation) => observation.kind === "total" && observation.total >= history.counter.total,
        ),
      );
    // Ignore a timeout: `checkHistory` reports which watch is behind.
    await waitUntil("the watches", haveCaughtUp).catch(() => undefined);
    if (this.#failure) throw this.#failure;
  }

  async close(): Promise<void> {
    this.#isStopping = this.#isClosed = true;
    await Promise.all(this.#drivers.map((driver) => driver.close()));
  }

  #trackLoop(loop: Promise<void>): void {
    this.#loops.push(loop.catch((error: unknown) => this.#recordFailure(error)));
  }

  #recordFailure(cause: unknown): void {
    if (!this.#isClosed) this.#failure ??= new Error("a client failed", { cause });
  }

  async #runCallLoop(driver: Driver, random: Random): Promise<void> {
    while (!this.#isStopping) {
      const startMs = performance.now();
      const isCompleted = await this.#recorder.makeRandomCall(driver, random);
      if (isCompleted) this.#lastSuccessStartMs.set(driver, startMs);
      await sleep(isCompleted ? random.logUniform(1, MAX_THINK_TIME_MS) : MAX_THINK_TIME_MS / 2);
    }
  }

  async #runLockLoop(driver: ClientDriver, random: Random): Promise<void> {
    while (!this.#isStopping) {
      try {
        const lock = await driver.meta.lock("torture", { ttlMs: LOCK_TTL_MS, timeoutMs: 2 * LOCK_TTL_MS });
        await this.#holdLock(driver, lock, random.logUniform(10, 2 * LOCK_TTL_MS));
        await lock.release();
      } catch (error) {
        if (!(error instanceof MetaError)) throw error;
        await sleep(100);
      }
    }
  }

  async #holdLock({ name: client }: Driver, lock: Lock, durationMs: number): Promise<void> {
    const fromMs = performance.now();
    let untilMs: number | undefined;
    // `nowMs` is read before `lock.signal`, so a pause of this process cannot extend the recorded interval.
    for (let nowMs = fromMs; !lock.signal.aborted; nowMs = performance.now()) {
      untilMs = nowMs;
      if (nowMs > fromMs + durationMs || this.#isStopping) break;
      await sleep(5);
    }
    if (untilMs !== undefined)
      this.#recorder.history.lockHolds.push({ client, token: lock.token, fromMs, untilMs });
  }
}
