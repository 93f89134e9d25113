import { el, type Child } from "./dom.ts";
import type { NodeStatusPoller } from "./node-status-poller.ts";
import { formatClockTime, formatDuration, pluralize, capitalize } from "./format.ts";
import type { ClusterView, MemberView, NodeView } from "./wire.ts";

export interface HealthSummary {
  readonly severity: "good" | "warn" | "bad";
  readonly headline: string;
  readonly detail: readonly Child[];
}

/** Summarizes whether the node serves requests, and how many more failures the cluster tolerates. */
export function summarizeHealth({ node, isUnreachable, lastResponseAtMs }: NodeStatusPoller): HealthSummary {
  if (isUnreachable) return summarizeUnreachableNode(node, lastResponseAtMs);
  if (!node) return { severity: "warn", headline: "Connecting", detail: [] };
  const { cluster, not_ready: notReady } = node;
  if (notReady !== null || !cluster) {
    const isAlarm = cluster?.alarms.some(({ message }) => message === notReady);
    const isQuorumLost = cluster?.phase === "member" && cluster.leader_id === null;
    return {
      severity: "bad",
      headline: isQuorumLost ? `Node ${node.id} has no quorum` : `Node ${node.id} is not ready`,
      detail: [
        cluster && isQuorumLost && describeQuorumLoss(cluster),
        " ",
        ...(isAlarm ? [] : renderMessage(notReady ?? "")),
      ],
    };
  }
  const downMembers = cluster.members.filter(({ alive }) => !alive);
  const toleratedFailures = cluster.failures_tolerated;
  const toleranceText =
    toleratedFailures === 0
      ? "One more failure can stop the cluster."
      : `The cluster tolerates ${pluralize(toleratedFailures, "failure")}.`;
  const detail = [`Node ${cluster.leader_id ?? ""} leads in term ${cluster.term}. ${toleranceText}`];
  if (downMembers.length > 0) {
    return {
      severity: "warn",
      headline: `Serving, but ${formatNodeIds(downMembers)} ${downMembers.length > 1 ? "are" : "is"} down`,
      detail,
    };
  }
  if (cluster.alarms.length === 0) return { severity: "good", headline: "Healthy", detail };
  return { severity: "warn", headline: `Serving, with ${pluralize(cluster.alarms.length, "alarm")}`, detail };
}

export function createHealthBanner(
  poller: NodeStatusPoller,
  { severity, headline, detail }: HealthSummary,
): HTMLElement {
  const alarms = poller.isUnreachable ? [] : (poller.node?.cluster?.alarms ?? []);
  const items = alarms.map(({ kind, message }) =>
    el(
      "li",
      {},
      el("strong", {}, capitalize(kind.replace(/[A-Z]/g, " $&").toLowerCase())),
      " ",
      ...renderMessage(message),
    ),
  );
  return el(
    "section",
    { class: `banner ${severity}` },
    el("h1", { role: "status" }, headline),
    el("p", {}, ...detail),
    items.length > 0 && el("ul", { "aria-label": "Alarms" }, ...items),
  );
}

export function createConsoleLink({ id, admin_address: address }: MemberView, label = `node ${id}`): Child {
  return address === null ? label : el("a", { href: `${location.protocol}//${address}/` }, label);
}

/** Renders a trailing `metactl` command in `message` as a code element, so that it is easy to copy. */
function renderMessage(message: string): Child[] {
  const [, text = message, command] = /^(.*:) (metactl .*)$/s.exec(message) ?? [];
  return [capitalize(text), command !== undefined && el("code", {}, command)];
}

function summarizeUnreachableNode(node: NodeView | undefined, lastResponseAtMs: number): HealthSummary {
  const otherMembers = node?.cluster?.members.filter(({ id }) => id !== node.id) ?? [];
  return {
    severity: "bad",
    headline: `${node ? `Node ${node.id}` : "This node"} is unreachable`,
    detail: [
      node &&
        `The last update was at ${formatClockTime(lastResponseAtMs)}, ${formatDuration(Date.now() - lastResponseAtMs)} ago. `,
      otherMembers.length > 0 && "Open another member's console: ",
      ...otherMembers.flatMap((member, index) => [index > 0 && ", ", createConsoleLink(member)]),
    ],
  };
}

function describeQuorumLoss({ members }: ClusterView): string {
  const voters = members.filter(({ role }) => role === "voter");
  const unreachableVoters = voters.filter(({ alive }) => !alive);
  const cause =
    unreachableVoters.length === 0
      ? "All voters are reachable, but no leader is elected yet."
      : `This node reaches ${voters.length - unreachableVoters.length} of ${voters.length} voters. Unreachable: ${formatNodeIds(unreachableVoters)}.`;
  return `${cause} Writes fail, but you can still browse this node's local copy of the keys.`;
}

function formatNodeIds(members: readonly MemberView[]): string {
  const ids = new Intl.ListFormat("en").format(members.map(({ id }) => String(id)));
  return `${members.length > 1 ? "nodes" : "node"} ${ids}`;
}
