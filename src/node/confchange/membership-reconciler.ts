import type { Clock } from "../../common/clock.ts";
import { MetaError } from "../../common/errors.ts";
import type { Logger } from "../../common/logger.ts";
import { type Addresses, isSameNode, type Member, type Membership } from "../../raft/membership.ts";
import type { RaftStatus } from "../../raft/status.ts";
import type { PeerProber } from "../cluster/peer-prober.ts";
import type { NodeSettings } from "../interfaces/environment.ts";
import type { Scheduler } from "../scheduler.ts";
import type { ConfChangeProposer } from "./conf-change-proposer.ts";
import { promoteToVoter, withMembers } from "./plan.ts";
import type { Watchdog } from "./watchdog.ts";

export interface MembershipReconcilerDependencies {
  readonly raft: RaftStatus;
  readonly scheduler: Pick<Scheduler, "onResolved">;
  readonly clock: Clock;
  readonly logger: Logger;
  readonly settings: Pick<NodeSettings, "addresses" | "heartbeatMs">;
  readonly prober: Pick<PeerProber, "getProbeResult">;
  readonly proposer: Pick<ConfChangeProposer, "hasCaughtUp" | "proposeChange">;
  readonly watchdog: Pick<Watchdog, "planRestoration" | "planSuspension" | "updateHealth">;
}

/** Makes the leader's automatic membership changes: address updates, promotions, and the watchdog's changes. */
export class MembershipReconciler {
  readonly #dependencies: MembershipReconcilerDependencies;
  #commitAtLastTick = Infinity;
  #isBusy = false;
  /** By action, the earliest time to retry a rejected change. */
  readonly #retryAtMs = new Map<string, number>();

  constructor(dependencies: MembershipReconcilerDependencies) {
    this.#dependencies = dependencies;
  }

  tick(): void {
    const { raft, clock } = this.#dependencies;
    const commitIndex = Math.max(this.#commitAtLastTick, raft.log.committedMembership.version);
    this.#commitAtLastTick = raft.leaderStatus ? raft.log.commit : Infinity;
    const hasCaughtUp = (member: Member): boolean =>
      this.#dependencies.proposer.hasCaughtUp(member, commitIndex);
    this.#dependencies.watchdog.updateHealth(hasCaughtUp);
    if (this.#isBusy || !raft.leaderStatus?.canProposeConfChange) return;
    const planners: [string, (current: Membership) => Member[]][] = [
      ["new addresses", (current) => this.#planAddressUpdates(current)],
      ["promotion of a joiner", (current) => planPromotions(current, hasCaughtUp)],
      ["return of a suspended voter", (current) => this.#dependencies.watchdog.planRestoration(current)],
      ["suspension of a dead voter", (current) => this.#dependencies.watchdog.planSuspension(current)],
    ];
    for (const [action, planMembers] of planners) {
      if (clock.monotonicMs() < (this.#retryAtMs.get(action) ?? -Infinity)) continue;
      if (planMembers(raft.log.membership).length > 0) return this.#startChange(action, planMembers);
    }
  }

  #startChange(action: string, planMembers: (current: Membership) => Member[]): void {
    const { scheduler, logger, clock, settings } = this.#dependencies;
    const plan = (current: Membership): Membership => withMembers(current, planMembers(current));
    const work = this.#dependencies.proposer
      .proposeChange({ action, by: "the leader", plan })
      .catch((error: unknown) => {
        if (!(error instanceof MetaError)) throw error;
        logger.warn({ action, cause: error.message }, "a membership change is postponed");
        this.#retryAtMs.set(action, clock.monotonicMs() + 20 * settings.heartbeatMs);
      });
    this.#isBusy = true;
    scheduler.onResolved(work, () => (this.#isBusy = false));
  }

  #planAddressUpdates({ members }: Membership): Member[] {
    const { raft, settings } = this.#dependencies;
    return members.flatMap((member) => {
      const addresses = isSameNode(member, raft.self)
        ? settings.addresses
        : this.#dependencies.prober.getProbeResult(member)?.report.addresses;
      return addresses && !areAddressesEqual(addresses, member.addresses) ? [{ ...member, addresses }] : [];
    });
  }
}

function planPromotions(current: Membership, hasCaughtUp: (member: Member) => boolean): Member[] {
  return current.members
    .filter((member) => member.role === "joining" && hasCaughtUp(member))
    .map((member) => promoteToVoter(member, current));
}

function areAddressesEqual(a: Addresses, b: Addresses): boolean {
  return a.raft === b.raft && a.client === b.client && a.advertised === b.advertised && a.admin === b.admin;
}
