import { z } from "zod";
import { defineJsonObject, type FieldMap, nonNegativeIntegerSchema } from "../common/json-codec.ts";
import type { LogId } from "./entry.ts";
import type { Addresses, EpochBoundary, Member, Membership, NodeIdentity } from "./membership.ts";

export const logIdCodec = defineJsonObject<LogId>({
  term: ["term", nonNegativeIntegerSchema],
  index: ["index", nonNegativeIntegerSchema],
});

export const NODE_IDENTITY_FIELDS: FieldMap<NodeIdentity> = {
  id: ["id", nonNegativeIntegerSchema],
  incarnation: ["incarnation", z.string().max(64)],
};

export const nodeIdentityCodec = defineJsonObject<NodeIdentity>(NODE_IDENTITY_FIELDS);

const addressSchema = z.string().max(300);

export const addressesCodec = defineJsonObject<Addresses>({
  raft: ["raft", addressSchema],
  client: ["client", addressSchema.optional()],
  advertised: ["advertised", addressSchema.optional()],
  admin: ["admin", addressSchema.optional()],
});

const memberCodec = defineJsonObject<Member>({
  ...NODE_IDENTITY_FIELDS,
  addresses: ["addresses", addressesCodec],
  role: ["role", z.enum(["voter", "joining", "learner"])],
  weight: ["weight", nonNegativeIntegerSchema],
  group: ["group", z.string()],
  suspended: ["suspended", z.boolean().optional()],
  awaitsGroup: ["awaitsGroup", z.boolean().optional()],
});

export const epochBoundaryCodec = defineJsonObject<EpochBoundary>({
  epoch: ["epoch", nonNegativeIntegerSchema],
  last: ["last", logIdCodec],
});

const watchdogCodec = defineJsonObject<Membership["watchdog"]>({
  mode: ["mode", z.enum(["alert", "shrink", "recover"])],
  paused: ["paused", z.boolean()],
});

/** The form of a membership in the log, in snapshots and in `Append` messages. */
export const membershipCodec = defineJsonObject<Membership>({
  version: ["version", nonNegativeIntegerSchema],
  clusterId: ["clusterId", z.string()],
  epoch: ["epoch", nonNegativeIntegerSchema],
  watchdog: ["watchdog", watchdogCodec],
  members: ["members", z.array(memberCodec)],
  outgoing: ["outgoing", z.array(memberCodec).optional()],
  evictedMembers: ["absent", z.array(memberCodec).optional()],
  epochBoundaries: ["forks", z.array(epochBoundaryCodec).optional()],
});
