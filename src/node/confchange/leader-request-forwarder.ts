import type { Clock } from "../../common/clock.ts";
import { hasCode, MetaError } from "../../common/errors.ts";
import type { RaftStatus } from "../../raft/status.ts";
import { createNotLeaderError } from "../cluster/errors.ts";
import type { LocalMembershipState } from "../cluster/local-membership-state.ts";
import { callPeer, type ReplyTo, type RequestOf } from "../cluster/peer-calls.ts";
import type { PeerProber } from "../cluster/peer-prober.ts";
import type { Peers } from "../cluster/peers.ts";
import type { NodeSettings } from "../interfaces/environment.ts";
import type { Network } from "../interfaces/network.ts";
import type { Scheduler } from "../scheduler.ts";
import { getElectionTimeoutMs } from "../timeouts.ts";
import type { ClusterUpgrader } from "./cluster-upgrader.ts";
import type { JoinHandler } from "./join-handler.ts";
import { CATCH_UP_MS, type Reconfigurer } from "./reconfigurer.ts";

type LeaderRequest = RequestOf<"join" | "leave" | "reconfigure" | "upgrade">;

/** The time, in election timeouts, that a request may wait for a leader, and then again for the leader's reply. */
const TIMEOUT_MULTIPLIERS = { join: 2, leave: 8, reconfigure: 8, upgrade: 8 };

export interface LeaderRequestForwarderDependencies {
  readonly raft: RaftStatus;
  readonly peers: Pick<Peers, "getAddress">;
  readonly scheduler: Pick<Scheduler, "sleep">;
  readonly network: Pick<Network, "call">;
  readonly clock: Clock;
  readonly settings: Pick<NodeSettings, "heartbeatMs">;
  readonly prober: Pick<PeerProber, "getRecentResults">;
  readonly membershipState: Pick<LocalMembershipState, "isInMembership">;
  readonly upgrader: Pick<ClusterUpgrader, "upgrade">;
  readonly joinHandler: Pick<JoinHandler, "admitNode">;
  readonly reconfigurer: Pick<Reconfigurer, "reconfigure">;
}

/** Executes leader-only admin requests locally or forwards them to the leader, and retries across elections. */
export class LeaderRequestForwarder {
  readonly #dependencies: LeaderRequestForwarderDependencies;

  constructor(dependencies: LeaderRequestForwarderDependencies) {
    this.#dependencies = dependencies;
  }

  async handle<Request extends LeaderRequest>(
    request: Request,
    caller: string,
    isCancelled?: () => boolean,
  ): Promise<ReplyTo<Request["kind"]>> {
    type Reply = ReplyTo<Request["kind"]>;
    if (request.by !== undefined) return (await this.#execute(request, request.by)) as Reply;
    const { raft, network, clock, scheduler, settings } = this.#dependencies;
    const leaderTimeoutMs = TIMEOUT_MULTIPLIERS[request.kind] * getElectionTimeoutMs(settings);
    const deadlineMs = clock.monotonicMs() + leaderTimeoutMs;
    const timeoutMs = leaderTimeoutMs + (addsVoters(request) ? CATCH_UP_MS : 0);
    let outcomeUnknownError: MetaError | undefined;
    for (;;) {
      try {
        if (raft.leaderStatus) return (await this.#execute(request, caller)) as Reply;
        return await callPeer<Request>(
          network,
          this.#getLeaderAddress(),
          { ...request, by: caller },
          timeoutMs,
        );
      } catch (error) {
        // A retry is idempotent, except that a conditional change would conflict with its own first attempt.
        const isConditional = request.kind === "reconfigure" && request.change.version !== undefined;
        if (hasCode(error, "OUTCOME_UNKNOWN") && !isConditional) outcomeUnknownError = error;
        else if (!hasCode(error, "NOT_LEADER", "UNAVAILABLE")) throw error;
        if (clock.monotonicMs() >= deadlineMs) throw outcomeUnknownError ?? createNoLeaderError(error);
        await scheduler.sleep(settings.heartbeatMs);
        if (isCancelled?.())
          throw (
            outcomeUnknownError ??
            new MetaError("CANCELLED", "the caller cancelled the request. Nothing was changed.")
          );
      }
    }
  }

  /** A removed node has no leader, but its former peers report the leader's address. */
  #getLeaderAddress(): string {
    const { raft, peers } = this.#dependencies;
    let address = raft.leader && peers.getAddress(raft.leader);
    if (!this.#dependencies.membershipState.isInMembership) {
      address ??= this.#dependencies.prober.getRecentResults().find(({ report }) => report.leader)
        ?.report.leader;
    }
    if (address === undefined) throw createNotLeaderError(raft);
    return address;
  }

  async #execute(request: LeaderRequest, by: string): Promise<ReplyTo<LeaderRequest["kind"]>> {
    const { raft } = this.#dependencies;
    if (!raft.leaderStatus) throw createNotLeaderError(raft);
    switch (request.kind) {
      case "join":
        await this.#dependencies.joinHandler.admitNode(request.from, request.learner, by);
        return {};
      case "leave":
        return this.#dependencies.reconfigurer.reconfigure({ remove: [request.id] }, by);
      case "reconfigure":
        return this.#dependencies.reconfigurer.reconfigure(request.change, by);
      case "upgrade":
        return this.#dependencies.upgrader.upgrade(by);
    }
  }
}

function addsVoters(request: LeaderRequest): boolean {
  if (request.kind !== "reconfigure") return false;
  const { add, members, voters, groups } = request.change;
  return [add, members, voters, groups].some((list) => list?.length);
}

function createNoLeaderError(cause: MetaError): MetaError {
  return new MetaError(
    "UNAVAILABLE",
    `nothing was changed, because no leader executed the request in time: ${cause.message}`,
    {
      cause,
    },
  );
}
