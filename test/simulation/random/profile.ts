import type { NodeSettings } from "../../../src/node/interfaces/environment.ts";
import type { Random } from "../fakes/random.ts";
import { FAULTS, type FaultName } from "./faults.ts";

export type Profile = ReturnType<typeof generateProfile>;

/**
 * Generates the parameters of one run (swarm testing). Each kind of fault and of client is enabled or disabled for the
 * whole run: with everything enabled, the cluster rarely has a leader, and no fault reaches its deeper states.
 */
export function generateProfile(random: Random) {
  const pickProbabilityOrZero = (min: number, max: number) =>
    random.drawBoolean(0.4) ? random.logUniform(min, max) : 0;
  const keepLogBytes = Math.ceil(random.logUniform(100, 20_000));
  const settings: Partial<NodeSettings> = {
    autoUpgrade: random.drawBoolean(0.5),
    flushBytes: Math.ceil(random.logUniform(200, 50_000)),
    flushAgeMs: Math.ceil(random.logUniform(50, 3000)),
    cacheBytes: Math.ceil(random.logUniform(500, 100_000)),
    watchHistoryBytes: Math.ceil(random.logUniform(1000, 50_000)),
    keepLogBytes,
    catchUpLogBytes: keepLogBytes * random.pick([1, 4, 100]),
    watchdog: {
      mode: random.pick(["alert", "alert", "shrink", "recover"] as const),
      deadVoterTimeoutMs: 3000,
      minVoters: random.integer(1, 3),
      maxQuorumLossMs: random.integer(1000, 3000),
      recoveryDelayMs: random.integer(100, 1000),
      canFence: true,
    },
  };
  const faults = (Object.keys(FAULTS) as FaultName[]).filter(() => random.drawBoolean(0.35));
  const lockClientCount = random.pick([0, 0, 2, 3]);
  return {
    /** Each node picks one of these read modes. */
    readModes: random.pick([["quorum"], ["quorum"], ["lease"], ["quorum", "lease"]] as const),
    /**
     * Each node picks one of these monotonic clock rates. The lease check of `LockWorkload` needs a rate of exactly 1.
     */
    clockRates: lockClientCount === 0 && random.drawBoolean(0.7) ? [0.9, 1, 0.9 * 1.25] : [1],
    firstId: random.integer(0, 1),
    bootstrapNodeCount: random.pick([1, 2, 3, 3, 3, 3, 4, 5, 5]),
    joinerCount: random.pick([0, 0, 1, 2]),
    /** If false, the faults start during bootstrap. */
    bootstrapsBeforeFaults: random.drawBoolean(0.8),
    durationMs: random.uniform(3000, 10_000),
    faults: faults.length > 0 ? faults : (["crash"] satisfies FaultName[]),
    maxFaultIntervalMs: random.logUniform(300, 3000),
    maxOutageMs: random.logUniform(500, 8000),
    /** Whether the fence command kills its target nodes, or only checks that they have stopped. */
    fenceKills: random.drawBoolean(0.5),
    settings,
    networkFaults: {
      latencyMs: random.logUniform(0.2, 30),
      lossProbability: pickProbabilityOrZero(0.005, 0.25),
      duplicationProbability: pickProbabilityOrZero(0.01, 0.3),
      reorderProbability: pickProbabilityOrZero(0.01, 0.3),
      maxReorderDelayMs: random.logUniform(20, 3000),
      snapshotChunkDelayMs: random.logUniform(1, 200),
      snapshotFailureProbability: pickProbabilityOrZero(0.02, 0.3),
    },
    drive: { latencyMs: random.logUniform(0.2, 30), slowWriteProbability: pickProbabilityOrZero(0.02, 0.3) },
    clients: {
      maxThinkTimeMs: random.logUniform(100, 800),
      readerCount: random.integer(0, 1),
      counterCount: random.integer(0, 1),
      watcherCount: random.integer(0, 1),
      lockClientCount,
      permits: random.pick([1, 1, 2]),
    },
  };
}
