import { Option, type Command } from "commander";
import type { UpgradeOutcome } from "../../protocol/cluster-version.ts";
import { sendAdminRequest, fetchAdminJson } from "./admin-connection.ts";
import {
  createJsonOption,
  parseNonNegativeInteger,
  addAdminPortOptions,
  type AdminPortFlags,
  type JsonFlag,
} from "./flags.ts";
import { print, printJson } from "./output.ts";

type Flags = AdminPortFlags & JsonFlag;

export function addControlCommands(program: Command): void {
  addAdminPortOptions(program.command("transfer-leader"))
    .description("transfer leadership to another voter")
    .option("--to <id>", "the new leader (default: the next voter by id)", parseNonNegativeInteger)
    .addOption(createJsonOption())
    .action(transferLeader);

  // databend-metactl has this default for this one command, and scripts may rely on it.
  addAdminPortOptions(program.command("trigger-snapshot"), "127.0.0.1:28101")
    .description("flush a member's state to disk now")
    .addOption(createJsonOption())
    .action(async (flags: Flags) => {
      await sendAdminRequest(flags, "/v1/ctrl/trigger_snapshot");
      await (flags.json ? printJson({ triggered: true }) : print("triggered snapshot successfully."));
    });

  addAdminPortOptions(program.command("upgrade"))
    .description("raise the cluster version; afterwards no member can be downgraded to an older release")
    .addOption(createJsonOption())
    .action(upgradeCluster);

  addAdminPortOptions(program.command("list-features"))
    .description("print the known and the enabled features as JSON")
    .action(async (flags: Flags) => printJson(await fetchAdminJson(flags, "/v1/features/list"), 2));

  addAdminPortOptions(program.command("set-feature"))
    .description("enable or disable a feature, through the leader")
    .requiredOption("--feature <name>", "a feature name from list-features")
    .addOption(
      new Option("--enable <bool>", "whether to enable the feature")
        .choices(["true", "false"])
        .makeOptionMandatory(),
    )
    .addOption(createJsonOption())
    .action(setFeature);
}

async function transferLeader(flags: Flags & { to?: number }): Promise<void> {
  const path = `/v1/ctrl/trigger_transfer_leader${flags.to === undefined ? "" : `?to=${flags.to}`}`;
  const response = await fetchAdminJson<{ from: number; to: number; voter_ids: number[] }>(flags, path);
  if (flags.json) return printJson(response);
  await print(
    `triggered leader transfer from ${response.from} to ${response.to}.`,
    `voter ids: [${response.voter_ids.join(", ")}]`,
  );
}

async function upgradeCluster(flags: Flags): Promise<void> {
  const outcome = await fetchAdminJson<UpgradeOutcome>(flags, "/v1/cluster/upgrade", {});
  if (flags.json) return printJson(outcome);
  const { changed, cluster_version: version } = outcome;
  await print(
    changed ? `Raised the cluster version to ${version}.` : `The cluster version is ${version} already.`,
  );
}

async function setFeature(flags: Flags & { feature: string; enable: string }): Promise<void> {
  const query = new URLSearchParams({ feature: flags.feature, enable: flags.enable });
  const features = await fetchAdminJson(flags, `/v1/features/set?${query.toString()}`);
  if (!flags.json) await print("set-feature: Done; features:");
  await printJson(features, 2);
}
