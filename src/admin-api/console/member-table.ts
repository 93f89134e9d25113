import { fetchJson } from "./api.ts";
import { showDialog, showErrorDialog } from "./dialog.ts";
import { createButton, el, createNotice, createTable } from "./dom.ts";
import type { NodeStatusPoller } from "./node-status-poller.ts";
import { formatCount, pluralize, capitalize, escapeInvisible } from "./format.ts";
import { formatRole, getMemberState } from "./member-state.ts";
import { createConsoleLink } from "./health-summary.ts";
import type { ClusterView, MemberView } from "./wire.ts";

interface ReconfigurationResult {
  readonly membership: { readonly failures_tolerated: number };
  readonly warnings: readonly string[];
}

export function createMemberTable(poller: NodeStatusPoller, cluster: ClusterView): HTMLElement {
  const rows = cluster.members.map((member) => {
    const isSelf = member.id === poller.node?.id;
    const { severity, text } = getMemberState(member);
    const quorumDetails = [
      escapeInvisible(member.group),
      member.weight === 1 ? "" : `weight ${member.weight}`,
    ].filter(Boolean);
    return [
      el(
        "span",
        {},
        el("strong", {}, isSelf ? `${member.id} (this)` : createConsoleLink(member, String(member.id))),
        el("small", {}, escapeInvisible(member.release ?? "")),
      ),
      el("span", {}, formatRole(member), el("small", {}, quorumDetails.join(", "))),
      el("span", { class: `pill ${severity}` }, text),
      member.lag === null ? "unknown" : formatCount(member.lag),
      el("code", {}, member.raft_address),
      createMemberActions(poller, cluster, member),
    ];
  });
  return createTable(["Node", "Role", "State", "Lag", "Raft address", ""], rows);
}

function createMemberActions(
  poller: NodeStatusPoller,
  cluster: ClusterView,
  member: MemberView,
): HTMLElement {
  const disabled = !poller.canWrite;
  const canBecomeLeader = member.role === "voter" && !member.leader && member.alive;
  return el(
    "div",
    { class: "actions" },
    canBecomeLeader &&
      createButton("Make leader", () => confirmLeaderTransfer(cluster, member), {
        disabled,
        "aria-label": `Make node ${member.id} the leader`,
      }),
    createButton("Remove", () => void confirmRemoval(cluster, member), {
      class: "danger",
      disabled,
      "aria-label": `Remove node ${member.id}`,
    }),
  );
}

function confirmLeaderTransfer(cluster: ClusterView, { id }: MemberView): void {
  const title = `Make node ${id} the leader?`;
  const leader = cluster.members.find((member) => member.leader);
  if (leader && cluster.role !== "leader") {
    const leaderConsoleLink = createConsoleLink(leader, `the console of node ${leader.id}`);
    return showDialog({
      title,
      body: [el("p", {}, "Only the leader can transfer leadership. Do this in ", leaderConsoleLink, ".")],
    });
  }
  showDialog({
    title,
    body: [el("p", {}, "Writes are delayed briefly during the transfer. None is lost.")],
    action: {
      label: "Transfer leadership",
      run: () => fetchJson("/v1/ctrl/trigger_transfer_leader", { query: { to: id } }),
    },
  });
}

async function confirmRemoval(
  { membership_version: version }: ClusterView,
  { id }: MemberView,
): Promise<void> {
  // With `version`, the request fails if the membership has changed since the operator saw it.
  const reconfigure = (dryRun: boolean) =>
    fetchJson<ReconfigurationResult>("/v1/cluster/reconfig", {
      method: "POST",
      body: JSON.stringify({ remove: [id], version, dryRun }),
    });
  try {
    const { membership, warnings } = await reconfigure(true);
    showDialog({
      title: `Remove node ${id}?`,
      body: [
        el(
          "p",
          {},
          `The cluster would then tolerate ${pluralize(membership.failures_tolerated, "failure")}.`,
        ),
        el("p", {}, "Stop the node's service too: if it starts again with a join list, it joins again."),
        ...warnings.map((warning) => createNotice("warn", capitalize(warning))),
      ],
      action: { label: `Remove node ${id}`, isDangerous: true, run: () => reconfigure(false) },
    });
  } catch (error) {
    showErrorDialog(`Node ${id} cannot be removed`, error);
  }
}
