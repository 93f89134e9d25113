/** The checksummed files next to the log and state stores. Each read function throws DATA_DAMAGED on corruption. */
import { existsSync } from "node:fs";
import { z } from "zod";
import { defineJsonObject, nonNegativeIntegerSchema } from "../../common/json-codec.ts";
import type { Identity, QuarantineReason, Vote } from "../../node/interfaces/disk.ts";
import type { LogId } from "../../raft/entry.ts";
import { logIdCodec, NODE_IDENTITY_FIELDS, nodeIdentityCodec } from "../../raft/membership-codec.ts";
import type { NodeIdentity } from "../../raft/membership.ts";
import type { Paths, Roots } from "./layout.ts";
import { readChecksummedFile, writeChecksummedFile } from "../checksummed-json.ts";

export interface IdentityFile {
  readonly identity: Identity;
  /** The last `raft_log_dir`, if separate from `raft_dir`. Distinguishes an omitted setting from a lost log. */
  readonly logRoot?: string | undefined;
}

export interface VoteFile extends Vote {
  /** A lower bound on the last durable log id. */
  readonly highWaterMark: LogId;
}

const bootstrapSourceCodec = defineJsonObject<NonNullable<Identity["bootstrapSource"]>>({
  kind: ["kind", z.enum(["import", "restore"])],
  fingerprint: ["fingerprint", z.string()],
});

const identityCodec = defineJsonObject<Identity>({
  ...NODE_IDENTITY_FIELDS,
  clusterId: ["clusterId", z.string()],
  bootstrapSource: ["seed", bootstrapSourceCodec.optional()],
});

export const identityFileCodec = defineJsonObject<IdentityFile>({
  identity: ["identity", identityCodec],
  logRoot: ["logRoot", z.string().optional()],
});

export const voteFileCodec = defineJsonObject<VoteFile>({
  term: ["term", nonNegativeIntegerSchema],
  votedFor: ["votedFor", nodeIdentityCodec.optional()],
  highWaterMark: ["highWaterMark", logIdCodec],
});

export const quarantineReasonCodec = defineJsonObject<QuarantineReason>({
  kind: ["kind", z.enum(["damaged", "superseded"])],
  reason: ["reason", z.string()],
});

export function toIdentityFile(identity: Identity, { root, logRoot }: Roots): IdentityFile {
  return { identity, logRoot: logRoot === root ? undefined : logRoot };
}

export const readIdentity = (paths: Paths) => readChecksummedFile(paths.identity, identityFileCodec);
export const readLogOwner = (paths: Paths) => readChecksummedFile(paths.logOwner, nodeIdentityCodec);
export const readVote = (paths: Paths) => readChecksummedFile(paths.vote, voteFileCodec);
export const readLocalMetadata = (paths: Paths) => readChecksummedFile(paths.localMetadata, z.string());

export async function readQuarantineReason(paths: Paths): Promise<QuarantineReason | undefined> {
  return existsSync(paths.quarantineReason)
    ? readChecksummedFile(paths.quarantineReason, quarantineReasonCodec)
    : undefined;
}

export const writeIdentity = (paths: Paths, file: IdentityFile) =>
  writeChecksummedFile(paths.identity, identityFileCodec, file);
export const writeLogOwner = (paths: Paths, owner: NodeIdentity) =>
  writeChecksummedFile(paths.logOwner, nodeIdentityCodec, owner);
export const writeVote = (paths: Paths, file: VoteFile) =>
  writeChecksummedFile(paths.vote, voteFileCodec, file);
export const writeLocalMetadata = (paths: Paths, localMetadata: string) =>
  writeChecksummedFile(paths.localMetadata, z.string(), localMetadata);
export const writeQuarantineReason = (paths: Paths, quarantineReason: QuarantineReason) =>
  writeChecksummedFile(paths.quarantineReason, quarantineReasonCodec, quarantineReason);
