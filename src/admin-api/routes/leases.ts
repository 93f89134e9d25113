import type { Caller } from "../../access/caller.ts";
import type { StateReader } from "../../kv/interfaces.ts";
import { keyToText } from "../../protocol/key.ts";
import { collectBoundedList, truncateText } from "../bounded-list.ts";
import type { BoundedList, LeaseView, LockView } from "../console/wire.ts";
import { requireNode, type AdminContext } from "../context.ts";
import { readState } from "../data-access.ts";
import { booleanParameter, parseQuery, type Route } from "../route.ts";

const MAX_LISTED_HOLDERS = 20;

/** A non-admin user sees only their own leases, and the locks whose keys they may read. */
export function createLeaseRoutes(context: AdminContext): Route[] {
  return Object.entries({ "/v1/leases": listLeases, "/v1/locks": listLocks }).map(([url, listItems]) => ({
    method: "GET",
    url,
    level: "user",
    handle: ({ request }, caller) =>
      readState(requireNode(context), parseQuery(request, { stale: booleanParameter }).stale, (state) =>
        listItems(state, caller, requireNode(context).leader !== undefined),
      ),
  }));
}

function listLeases(state: StateReader, caller: Caller, hasLeader: boolean): BoundedList<LeaseView> {
  // An idle cluster appends no entries, but the leader's lease clock keeps advancing, so add the elapsed time.
  const clockMs =
    state.timestamps.leaseClockMs + (hasLeader ? Math.max(0, Date.now() - state.timestamps.timeMs) : 0);
  return collectBoundedList(state.listLeases(), ({ lease, user, ttlMs, endsAtMs }) => {
    if (!caller.isAdmin && user !== caller.author.user) return undefined;
    return {
      lease,
      user,
      ttl_ms: ttlMs,
      remaining_ms: Math.max(0, Math.round(endsAtMs - clockMs)),
    };
  });
}

function listLocks(state: StateReader, caller: Caller): BoundedList<LockView> {
  return collectBoundedList(state.listLocks(), ({ key, permits, requests }) => {
    if (!caller.canRead(key)) return undefined;
    const holders = requests.flatMap(({ lease, token }) => (token === undefined ? [] : { lease, token }));
    return {
      name: truncateText(keyToText(key)),
      permits,
      held: holders.length,
      holders: holders.slice(0, MAX_LISTED_HOLDERS),
      waiters: requests.length - holders.length,
    };
  });
}
