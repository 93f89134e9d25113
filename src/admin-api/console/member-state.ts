import { formatDuration, formatCompact } from "./format.ts";
import type { MemberView } from "./wire.ts";

/** In log entries. Under load, a healthy member is always a few entries behind. */
const LAG_WARNING_THRESHOLD = 1000;

/** Returns text as well as a severity, so that the state is not conveyed by colour alone. */
export function getMemberState(member: MemberView): { severity: "good" | "warn" | "bad"; text: string } {
  const { alive, silent_ms: silentMs, lag } = member;
  if (!alive)
    return { severity: "bad", text: silentMs === null ? "down" : `down ${formatDuration(silentMs)}` };
  if (lag !== null && lag > LAG_WARNING_THRESHOLD)
    return { severity: "warn", text: `${formatCompact(lag)} behind` };
  return { severity: "good", text: "up" };
}

export function formatRole({ leader, role, suspended }: MemberView): string {
  if (leader) return "leader";
  return suspended ? "vote suspended" : role;
}
