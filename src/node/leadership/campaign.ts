import type { RaftHandle } from "../../raft/raft.ts";
import type { Scheduler } from "../scheduler.ts";

/** A timer may fire up to this long before the monotonic clock reaches its deadline. */
const TIMER_PRECISION_MS = 2;

export interface CampaignDependencies {
  readonly raft: RaftHandle<"campaign">;
  readonly scheduler: Pick<Scheduler, "setTimeout">;
}

/** Campaigns `delayMs` after any lease promise expires, unless the term has changed by then. */
export function scheduleCampaign({ raft, scheduler }: CampaignDependencies, delayMs: number): void {
  const { term, promiseRemainingMs } = raft;
  const promiseMs = promiseRemainingMs > 0 ? promiseRemainingMs + TIMER_PRECISION_MS : 0;
  scheduler.setTimeout(promiseMs + delayMs, () => {
    if (raft.term === term) raft.campaign();
  });
}
