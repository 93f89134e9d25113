import type { Logger } from "../../common/logger.ts";
import { getVoters } from "../../raft/membership.ts";
import type { RaftHandle } from "../../raft/raft.ts";
import { createChangeRejectedError, createNotLeaderError } from "../cluster/errors.ts";
import type { Scheduler } from "../scheduler.ts";

export interface LeadershipTransferDependencies {
  readonly raft: RaftHandle<"transferLeadership">;
  readonly scheduler: Pick<Scheduler, "run">;
  readonly logger: Logger;
}

/** Starts a leadership transfer that an operator requested, and returns the target's id. */
export function startLeadershipTransfer(
  { raft, scheduler, logger }: LeadershipTransferDependencies,
  to: number | undefined,
  by: string,
): number {
  if (!raft.leaderStatus) throw createNotLeaderError(raft);
  const voters = getVoters(raft.log.membership.members);
  const target =
    to === undefined
      ? (voters.find(({ id }) => id > raft.self.id) ?? voters[0])
      : voters.find(({ id }) => id === to);
  if (!target)
    throw createChangeRejectedError(
      `node ${to ?? "?"} is not a voter. The voters are ${voters.map(({ id }) => id).join(", ")}.`,
    );
  if (target.id === raft.self.id) return target.id;
  // A transfer blocks writes, so do not start a transfer that cannot complete.
  if (!raft.leaderStatus.getProgress(target)?.isRecentlyActive)
    throw createChangeRejectedError(`node ${target.id} is unreachable. Specify another voter.`);
  logger.info({ to: target.id, by }, "transferring leadership");
  scheduler.run(() => raft.transferLeadership(target));
  return target.id;
}
