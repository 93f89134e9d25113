import { parseAddress } from "../../common/address.ts";
import { MetaError } from "../../common/errors.ts";
import type { NodeId } from "../../raft/membership.ts";
import type { InitialMember } from "../directory-from-snapshot.ts";
import type { DatabendMembership } from "./dump-lines.ts";

/** The cluster that a dump came from. databend-meta stores addresses separately from its membership. */
export class DumpedCluster {
  nodeId: NodeId | undefined;
  membership: DatabendMembership = { voters: [], nodes: [] };
  readonly endpoints = new Map<NodeId, string>();

  /** Throws INVALID_ARGUMENT unless the dump has a valid address for every voter. */
  listNodes(): InitialMember[] {
    const { voters, nodes } = this.membership;
    const invalidClusterError = (problem: string) =>
      new MetaError("INVALID_ARGUMENT", `the dump names ${problem}. List the nodes with --initial-cluster.`);
    if (voters.length === 0) throw invalidClusterError("no voters");
    return [...new Set([...voters, ...nodes])].flatMap((id) => {
      const endpoint = this.endpoints.get(id);
      const learner = !voters.includes(id);
      if (endpoint === undefined && learner) return [];
      if (endpoint === undefined) throw invalidClusterError(`no address for node ${id}`);
      try {
        parseAddress(endpoint);
      } catch {
        throw invalidClusterError(`${JSON.stringify(endpoint)} for node ${id}, which is not an address`);
      }
      return [{ id, endpoint, learner }];
    });
  }
}
