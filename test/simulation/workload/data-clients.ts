import { type Command, type RetryId, createSingleOperationCommand } from "../../../src/protocol/commands.ts";
import { keyFromText } from "../../../src/protocol/key.ts";
import { Violation } from "../checks/violation.ts";
import type { Random } from "../fakes/random.ts";
import { increment, put, remove } from "./commands.ts";
import type { Workload } from "./workload.ts";

/** Sends bursts of writes without retry ids, and does not wait for one burst before the next. */
export async function runWriter(workload: Workload): Promise<void> {
  const { client, simulation } = workload.cluster;
  const { random, scheduler } = simulation;
  while (workload.isRunning) {
    const machine = workload.pickMachine();
    for (let remainingCount = random.pick([1, 1, 1, 3]); remainingCount > 0; remainingCount--) {
      const timeoutMs = random.logUniform(150, 4000);
      const cancelAfterMs = random.drawBoolean(0.1) ? random.logUniform(0.1, 500) : Infinity;
      scheduler.spawn(() => client.write(machine, generateWrite(random), { timeoutMs, cancelAfterMs }));
    }
    await workload.waitThinkTime();
  }
}

function generateWrite(random: Random) {
  const key = `data/${random.integer(0, 1)}/${random.integer(0, 5)}`;
  const value = random.id().repeat(random.integer(0, 4));
  return random.pick([
    () => put(key, value),
    () => put(key, value),
    () => put(key, value, { ifSeq: 0n }),
    () => put(key, value, { ttlMs: BigInt(Math.ceil(random.logUniform(1, 3000))) }),
    () => increment(key),
    () => remove(key),
    () => createSingleOperationCommand({ kind: "deletePrefix", key: keyFromText(key.slice(0, -1)) }),
  ])();
}

export async function runReader(workload: Workload): Promise<void> {
  const { client, simulation } = workload.cluster;
  while (workload.isRunning) {
    simulation.scheduler.spawn(() => client.read(workload.pickMachine()));
    await workload.waitThinkTime();
  }
}

/** Reads through a deposed leader that still considers itself leader, which is when its read lease could be stale. */
export async function readThroughDeposedLeaders(workload: Workload): Promise<void> {
  const { cluster } = workload;
  const { scheduler } = cluster.simulation;
  for (; workload.isRunning; await scheduler.sleep(10)) {
    const { leader } = cluster;
    for (const machine of cluster.machines) {
      const isDeposed = machine !== leader && machine.node?.leader?.id === machine.id;
      if (leader && isDeposed && !machine.isPaused) scheduler.spawn(() => cluster.client.read(machine));
    }
  }
}

/** Increments its own key, and retries each increment with the same retry id until it gets a response. */
export async function runCounter(workload: Workload): Promise<void> {
  const { client, simulation } = workload.cluster;
  const sendWithRetries = async (command: Command, retry?: RetryId) => {
    for (await workload.waitThinkTime(); workload.isRunning; await workload.waitThinkTime()) {
      const timeoutMs = simulation.random.logUniform(100, 1000);
      const outcome = await client.write(workload.pickMachine(), command, { retry, timeoutMs });
      // Simulate a lost response for some of the requests.
      if (outcome.value && (!retry || simulation.random.drawBoolean(0.8))) return outcome;
    }
    return undefined;
  };
  while (workload.isRunning) {
    const sessionResponse = await sendWithRetries({ kind: "openSession" });
    if (sessionResponse?.value.kind !== "session") return;
    const { session } = sessionResponse.value;
    const key = `counter/${simulation.random.id()}`;
    for (let sequence = 1; ; sequence++) {
      const response = await sendWithRetries(increment(key), {
        session,
        number: sequence,
        firstPendingSequence: sequence,
      });
      // A forced recovery may lose increments. The count starts again on another key.
      if (
        response?.appliedEntry?.entry.membership.epoch !==
        sessionResponse.appliedEntry?.entry.membership.epoch
      )
        break;
      // A clock jump may have expired the session, which the response reports.
      if (response?.value.kind === "refused" && response.value.code === "SESSION_EXPIRED") break;
      const result = response?.value.kind === "transaction" ? response.value.results[0] : undefined;
      const counterValue = result?.kind === "increment" ? result.after : undefined;
      if (counterValue !== BigInt(sequence))
        throw new Violation("CounterInexact", `increment ${sequence} returned ${counterValue}`);
      simulation.countEvent("exact increments");
    }
  }
}
