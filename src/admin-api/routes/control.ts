import { z } from "zod";
import { MetaError } from "../../common/errors.ts";
import { FEATURES } from "../../databend/status.ts";
import { requireNode, type AdminContext } from "../context.ts";
import { submitCommand } from "../data-access.ts";
import { parseQuery, type Route } from "../route.ts";

const logLevelParameter = z
  .string()
  .toLowerCase()
  .pipe(z.enum(["trace", "debug", "info", "warn", "error"]));

/** Routes for the config, log level, snapshot trigger and feature flags of a running node. */
export function createControlRoutes(context: AdminContext): Route[] {
  const { logger } = context;
  const listFeatures = () => ({
    features: FEATURES,
    enabled: requireNode(context).getStatus().state.enabledFeatures,
  });
  return [
    { method: "GET", url: "/v1/config", level: "admin", handle: () => context.getConfigText() },
    {
      method: "PUT",
      url: "/v1/ctrl/log_level",
      level: "control",
      handle: ({ request }) => {
        const previous = logger.level;
        logger.level = parseQuery(request, { level: logLevelParameter }).level;
        return { previous, level: logger.level };
      },
    },
    {
      method: "GET",
      url: "/v1/ctrl/trigger_snapshot",
      level: "control",
      handle: () => {
        requireNode(context)
          .flush()
          .catch((error: unknown) => logger.error({ error }, "the requested snapshot failed"));
        return null;
      },
    },
    { method: "GET", url: "/v1/features/list", level: "page", handle: listFeatures },
    {
      method: "GET",
      url: "/v1/features/set",
      level: "control",
      handle: async (exchange, caller) => {
        const { feature, enable } = parseQuery(exchange.request, {
          feature: z.enum(FEATURES),
          enable: z.enum(["true", "false"]),
        });
        const node = requireNode(context);
        if (node.leader?.id !== node.id) {
          const leaderHint = node.leader ? `Ask node ${node.leader.id}.` : "There is no leader now.";
          throw new MetaError("NOT_LEADER", `only the leader sets features. ${leaderHint}`);
        }
        await submitCommand(node, exchange, caller, {
          kind: "setFeature",
          feature,
          enabled: enable === "true",
        });
        return listFeatures();
      },
    },
  ];
}
