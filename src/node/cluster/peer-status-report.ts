import { z } from "zod";
import { defineJsonObject, nonNegativeIntegerSchema } from "../../common/json-codec.ts";
import type { DigestCheckpoint } from "../../kv/interfaces.ts";
import { digestCheckpointCodec } from "../../kv/tables/summary.ts";
import { FIRST_CLUSTER_VERSION } from "../../protocol/cluster-version.ts";
import type { LogId } from "../../raft/entry.ts";
import {
  addressesCodec,
  epochBoundaryCodec,
  logIdCodec,
  NODE_IDENTITY_FIELDS,
  nodeIdentityCodec,
} from "../../raft/membership-codec.ts";
import type { Addresses, EpochBoundary, Member, NodeIdentity } from "../../raft/membership.ts";
import { ackedIndexesSchema, type RecoveryPromise, recoveryPromiseCodec } from "./local-metadata.ts";

/** A committed membership, as it appears in a status report. */
export interface ReportedMembership {
  readonly version: number;
  readonly epoch: number;
  /** The members' incarnations. */
  readonly members: readonly string[];
  readonly epochBoundaries: readonly EpochBoundary[];
}

/** The status that a node reports to its peers. */
export interface PeerStatusReport extends NodeIdentity {
  readonly addresses: Addresses;
  /** Empty until the node belongs to a cluster. */
  readonly clusterId: string;
  /** The fingerprint of the file that its data directory was imported or restored from. */
  readonly sourceFingerprint?: string | undefined;
  /** `empty`: the node could bootstrap a cluster. `unusable`: it belonged to a cluster, and has lost its data. */
  readonly directory: "empty" | "unusable" | "used";
  readonly single: boolean;
  readonly term: number;
  readonly lastLog: LogId;
  readonly commit: LogId;
  readonly appliedIndex: number;
  /** The Raft address of the leader that the node follows. */
  readonly leader?: string | undefined;
  /** The node's committed membership. */
  readonly membership: ReportedMembership;
  /**
   * The newest committed membership that the node stores or a peer has reported. `isInRecoverMode` is false if a later,
   * uncommitted membership ends that mode.
   */
  readonly newestMembership: {
    readonly version: number;
    readonly epoch: number;
    readonly isInRecoverMode: boolean;
  };
  /** The epoch of the node's latest membership. */
  readonly epoch: number;
  /** The voters of the node's latest membership, including suspended voters. */
  readonly voters: readonly NodeIdentity[];
  /** The ids in its committed and latest memberships, and in any newer membership that a peer has reported. */
  readonly knownIds: readonly number[];
  readonly recoveryPromises: readonly RecoveryPromise[];
  /** The node is the leader, or a voter in `recover` mode that has passed its `StartupBarrier`. */
  readonly canClearPeers: boolean;
  readonly ackedIndexes: Record<string, number>;
  readonly digest?: DigestCheckpoint | undefined;
  readonly wallMs: number;
  readonly lowOnSpace: boolean;
  readonly release: string;
  readonly maxClusterVersion: number;
  readonly autoUpgrade: boolean;
}

export function createMemberFromReport({ id, incarnation, addresses }: PeerStatusReport): Member {
  return { id, incarnation, addresses, role: "voter", weight: 1, group: "" };
}

const committedMembershipCodec = defineJsonObject<ReportedMembership>({
  version: ["version", nonNegativeIntegerSchema],
  epoch: ["epoch", nonNegativeIntegerSchema],
  members: ["members", z.array(z.string())],
  epochBoundaries: ["forks", z.array(epochBoundaryCodec)],
});

const newestMembershipCodec = defineJsonObject<PeerStatusReport["newestMembership"]>({
  version: ["version", nonNegativeIntegerSchema],
  epoch: ["epoch", nonNegativeIntegerSchema],
  isInRecoverMode: ["isInRecoverMode", z.boolean()],
});

export const peerStatusReportCodec = defineJsonObject<PeerStatusReport>({
  ...NODE_IDENTITY_FIELDS,
  addresses: ["addresses", addressesCodec],
  clusterId: ["clusterId", z.string()],
  sourceFingerprint: ["seed", z.string().optional()],
  directory: ["folder", z.enum(["empty", "unusable", "used"])],
  single: ["single", z.boolean()],
  term: ["term", nonNegativeIntegerSchema],
  lastLog: ["lastLog", logIdCodec],
  commit: ["commit", logIdCodec],
  appliedIndex: ["appliedIndex", nonNegativeIntegerSchema],
  leader: ["leader", z.string().optional()],
  membership: ["membership", committedMembershipCodec],
  newestMembership: ["newest", newestMembershipCodec],
  epoch: ["epoch", nonNegativeIntegerSchema],
  voters: ["voters", z.array(nodeIdentityCodec)],
  knownIds: ["knownIds", z.array(nonNegativeIntegerSchema)],
  recoveryPromises: ["pledges", z.array(recoveryPromiseCodec)],
  canClearPeers: ["released", z.boolean()],
  ackedIndexes: ["holdings", ackedIndexesSchema],
  digest: ["digest", digestCheckpointCodec.optional()],
  wallMs: ["wallMs", z.number()],
  lowOnSpace: ["lowOnSpace", z.boolean()],
  // The defaults describe release 0.1.0, which does not send these keys.
  release: ["release", z.string().max(64).default("0.1.0")],
  maxClusterVersion: ["maxClusterVersion", z.int().positive().default(FIRST_CLUSTER_VERSION)],
  autoUpgrade: ["autoUpgrade", z.boolean().default(true)],
});
