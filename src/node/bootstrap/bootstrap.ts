import type { Clock } from "../../common/clock.ts";
import type { Logger } from "../../common/logger.ts";
import { type Membership, getVoters } from "../../raft/membership.ts";
import type { RaftHandle } from "../../raft/raft.ts";
import { chooseNextEpoch } from "../cluster/epoch.ts";
import { createMemberFromReport, type PeerStatusReport } from "../cluster/peer-status-report.ts";
import type { Peers } from "../cluster/peers.ts";
import type { Disk } from "../interfaces/disk.ts";
import type { RandomSource, NodeSettings } from "../interfaces/environment.ts";
import type { EntryTimestamper } from "../proposals/entry-timestamper.ts";

export interface BootstrapDependencies {
  readonly raft: RaftHandle<"forceNewCluster">;
  readonly peers: Pick<Peers, "clusterId">;
  readonly disk: Pick<Disk, "identity">;
  readonly clock: Clock;
  readonly random: RandomSource;
  readonly logger: Logger;
  readonly settings: Pick<NodeSettings, "watchdog">;
  readonly timestamper: Pick<EntryTimestamper, "createCommandPayload" | "createPayload">;
}

/** Returns why an empty node with `single` may not bootstrap a cluster yet, given the reports of its `join` list. */
export function getBootstrapBlocker(
  self: PeerStatusReport,
  listed: readonly PeerStatusReport[],
): string | undefined {
  const used = listed.find((node) => node.directory !== "empty");
  if (used) return `node ${used.id} has, or had, a cluster`;
  const first = listed.find((node) => node.single && node.id <= self.id);
  if (first?.id === self.id) return `the node at ${first.addresses.raft} has this node's id too`;
  return first && `node ${first.id} bootstraps the cluster`;
}

/** Returns why an imported or restored node may not bootstrap a cluster yet, given the other members' reports. */
export function getSnapshotBootstrapBlocker(
  self: PeerStatusReport,
  importedMembership: Membership,
  listed: readonly PeerStatusReport[],
): string | undefined {
  for (const { id, addresses } of importedMembership.members) {
    const node = id === self.id ? self : listed.find((other) => other.id === id);
    if (!node) return `node ${id} is unreachable at ${addresses.raft}`;
    if (node.sourceFingerprint !== self.sourceFingerprint)
      return `node ${id} was not created from the same file and member list`;
    if (node.clusterId !== "") return `node ${id} is in a cluster already`;
  }
  const first = getVoters(importedMembership.members)[0];
  return first?.id === self.id ? undefined : `node ${first?.id ?? "?"} bootstraps the cluster`;
}

/** Appends a cluster's first entry, which sets a random cluster id and the members' incarnations. */
export function bootstrapCluster(
  dependencies: BootstrapDependencies,
  nodes: readonly PeerStatusReport[],
): void {
  const { raft, disk, peers, clock, random, settings, logger, timestamper } = dependencies;
  const importedMembership = raft.log.membership;
  const members = nodes.map(createMemberFromReport).map((member) => {
    const listed = importedMembership.members.find(({ id }) => id === member.id);
    return listed ? { ...listed, incarnation: member.incarnation, addresses: member.addresses } : member;
  });
  const isRestore = disk.identity.bootstrapSource?.kind === "restore";
  peers.clusterId = random.id();
  raft.forceNewCluster(
    {
      clusterId: peers.clusterId,
      epoch: isRestore ? chooseNextEpoch(clock, importedMembership.epoch) : importedMembership.epoch,
      watchdog: { mode: settings.watchdog.mode, paused: false },
      members: members.sort((a, b) => a.id - b.id),
    },
    isRestore ? timestamper.createCommandPayload({ kind: "newEpoch" }) : timestamper.createPayload(),
    0,
  );
  logger.info({ clusterId: peers.clusterId, members: members.map(({ id }) => id) }, "bootstrapped a cluster");
}
