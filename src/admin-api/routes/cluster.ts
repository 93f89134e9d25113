import { z } from "zod";
import { reconfigurationSchema } from "../../protocol/reconfiguration.ts";
import { getVoters } from "../../raft/membership.ts";
import { requireNode, type AdminContext } from "../context.ts";
import {
  getBodyBytes,
  parseJsonBody,
  parseQuery,
  nonNegativeIntegerParameter,
  type Route,
} from "../route.ts";

const BODY_LIMIT = 64 * 1024;

const recoverySchema = z.strictObject({
  keep: z.array(z.int().nonnegative()).min(1),
  dryRun: z.boolean().default(false),
});

/** Routes that change the membership, the leader or the cluster version. */
export function createClusterRoutes(context: AdminContext): Route[] {
  return [
    {
      method: "POST",
      url: "/v1/cluster/reconfig",
      level: "control",
      bodyLimit: BODY_LIMIT,
      handle: ({ request, reply }, caller) => {
        // Reject all query parameters: ignoring `?dryRun=true` would apply the change.
        parseQuery(request, {});
        const change = parseJsonBody(request, reconfigurationSchema);
        return requireNode(context).reconfigure(change, caller.description, () => reply.raw.closed);
      },
    },
    {
      method: "POST",
      url: "/v1/cluster/recover",
      level: "control",
      bodyLimit: BODY_LIMIT,
      handle: ({ request }, caller) => {
        parseQuery(request, {});
        const { keep, dryRun } = parseJsonBody(request, recoverySchema);
        return requireNode(context).recover(keep, dryRun, caller.description);
      },
    },
    {
      method: "POST",
      url: "/v1/cluster/upgrade",
      level: "control",
      bodyLimit: BODY_LIMIT,
      handle: ({ request }, caller) => {
        // The upgrade is irreversible, so an option such as `dryRun` must be rejected, not ignored.
        parseQuery(request, {});
        if (getBodyBytes(request).length > 0) parseJsonBody(request, z.strictObject({}));
        return requireNode(context).upgradeCluster(caller.description);
      },
    },
    {
      method: "GET",
      url: "/v1/ctrl/trigger_transfer_leader",
      level: "control",
      handle: ({ request }, caller) => {
        const { to } = parseQuery(request, { to: nonNegativeIntegerParameter.optional() });
        const node = requireNode(context);
        return {
          from: node.id,
          to: node.transferLeadership(to, caller.description),
          voter_ids: getVoters(node.membership.members).map(({ id }) => id),
        };
      },
    },
  ];
}
