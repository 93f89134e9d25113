import type { Command } from "../../../src/protocol/commands.ts";
import { keyFromText } from "../../../src/protocol/key.ts";
import { Violation } from "../checks/violation.ts";
import { captureOutcome } from "./client.ts";
import { acquire } from "./commands.ts";
import type { Workload } from "./workload.ts";

/** The lease clock counts whole milliseconds. */
const ROUNDING_MS = 2;

/** The client's view of one lease. */
interface LeaseRecord {
  readonly lease: number;
  readonly epoch: number;
  /**
   * The lease must not expire before this time: the send time of the last acknowledged grant or renewal plus the TTL, or
   * the time at which the client revoked the lease.
   */
  safeUntilMs: number;
  grant?: { readonly sinceMs: number; readonly token: number };
}

/**
 * Clients that contend for one lock or semaphore. A forced recovery deletes every lease, so each epoch is checked
 * separately.
 */
export class LockWorkload {
  readonly #name: string;
  readonly #permits: number;
  readonly #leaseRecords: LeaseRecord[] = [];

  constructor(name: string, permits: number) {
    this.#name = name;
    this.#permits = permits;
  }

  get grantCount(): number {
    return this.#leaseRecords.filter(({ grant }) => grant).length;
  }

  readonly runClient = async (workload: Workload): Promise<void> => {
    const { client, simulation } = workload.cluster;
    const { random } = simulation;
    const sendCommand = (command: Command) =>
      client.write(workload.pickMachine(), command, { timeoutMs: 500 });
    while (workload.isRunning) {
      await workload.waitThinkTime();
      const ttlMs = random.integer(1000, 2500);
      const requestedAtMs = simulation.nowMs;
      const grantOutcome = await sendCommand({ kind: "grantLease", ttlMs });
      if (grantOutcome.value?.kind !== "lease") continue;
      const { lease } = grantOutcome.value;
      const epoch = grantOutcome.appliedEntry!.entry.membership.epoch;
      const leaseRecord: LeaseRecord = { lease, epoch, safeUntilMs: requestedAtMs + ttlMs - ROUNDING_MS };
      this.#leaseRecords.push(leaseRecord);
      const acquireResult = (await sendCommand(acquire(this.#name, lease, this.#permits))).value;
      if (acquireResult?.kind === "acquire") this.#recordGrant(workload, leaseRecord, acquireResult.token);

      while (
        workload.isRunning &&
        acquireResult?.kind === "acquire" &&
        !(leaseRecord.grant && random.drawBoolean(0.5))
      ) {
        await simulation.scheduler.sleep(random.uniform(0, ttlMs / 3));
        const sentAtMs = simulation.nowMs;
        const { value, appliedEntry } = await sendCommand({ kind: "renewLease", lease });
        if (value?.kind === "refused" || (appliedEntry && appliedEntry.entry.membership.epoch !== epoch))
          break;
        if (value) leaseRecord.safeUntilMs = sentAtMs + ttlMs - ROUNDING_MS;
        if (!leaseRecord.grant)
          this.#recordGrant(workload, leaseRecord, await this.#readToken(workload, lease));
      }
      // The remaining 30% of the leases are abandoned, and expire.
      if (random.drawBoolean(0.7)) {
        leaseRecord.safeUntilMs = Math.min(leaseRecord.safeUntilMs, simulation.nowMs);
        await sendCommand({ kind: "revokeLease", lease });
      }
    }
  };

  /** Checks lease durations, mutual exclusion and fencing tokens. Call it after all clients have finished. */
  check({ cluster }: Workload): void {
    const { reference, consensus } = cluster.checks;
    for (const { lease, epoch, safeUntilMs, grant } of this.#leaseRecords) {
      const earlyMs = safeUntilMs - (reference.leaseEndTimesMs.get(lease) ?? Infinity);
      if (earlyMs > 0 && epoch === consensus.committed.membership.epoch) {
        throw new Violation(
          "LeaseExpiredEarly",
          `lease ${lease} expired ${earlyMs} ms before its TTL elapsed`,
        );
      }
      if (!grant) continue;
      const earlierGrants = this.#leaseRecords.filter(
        (other) => other.grant && other.grant.sinceMs < grant.sinceMs,
      );
      const overlappingGrants = earlierGrants.filter(
        (other) => other.epoch === epoch && other.safeUntilMs > grant.sinceMs,
      );
      if (overlappingGrants.length >= this.#permits) {
        throw new Violation(
          "LockOverlap",
          `leases ${lease} and ${overlappingGrants[0]!.lease} hold ${this.#name} together`,
        );
      }
      if (
        this.#permits === 1 &&
        earlierGrants.some((other) => other.epoch <= epoch && other.grant!.token >= grant.token)
      ) {
        throw new Violation(
          "LockOverlap",
          `the fencing token ${grant.token} does not exceed an earlier token`,
        );
      }
    }
  }

  #recordGrant(
    { cluster: { simulation } }: Workload,
    leaseRecord: LeaseRecord,
    token: number | undefined,
  ): void {
    if (token === undefined || simulation.nowMs >= leaseRecord.safeUntilMs) return;
    leaseRecord.grant = { sinceMs: simulation.nowMs, token };
    simulation.countEvent("locks granted");
  }

  /** Every grant in a member's state is committed, so this read need not be linearizable. */
  async #readToken(workload: Workload, lease: number): Promise<number | undefined> {
    const response = workload
      .pickMachine()
      .sendRequest((node) => node.state.getLock(keyFromText(this.#name)), 200);
    return (await captureOutcome(response)).value?.requests.find((lockRequest) => lockRequest.lease === lease)
      ?.token;
  }
}
