import { createMember } from "../raft/members.ts";

/** Creates the status report of `createMember(id)`, as a member of the cluster of `createMembership`. */
export function createReport(id, fields = {}) {
  const { incarnation, addresses } = createMember(id);
  return {
    id,
    incarnation,
    addresses,
    clusterId: "cluster",
    directory: "used",
    epoch: 0,
    lastLog: { term: 1, index: 1 },
    release: "2.0.0",
    maxClusterVersion: 2,
    autoUpgrade: true,
    ...fields,
  };
}
