import { NO_MEMBERSHIP } from "../../src/raft/membership.ts";

export function createMember(id, fields = {}) {
  const addresses = { raft: `node${id}:1` };
  return { id, incarnation: `disk-${id}`, addresses, role: "voter", weight: 1, group: "", ...fields };
}

export function createMembership(members, fields = {}) {
  return { ...NO_MEMBERSHIP, clusterId: "cluster", members, ...fields };
}
