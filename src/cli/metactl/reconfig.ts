import { setTimeout as sleep } from "node:timers/promises";
import { Option, type Command } from "commander";
import type { ClusterView, NodeView } from "../../admin-api/console/wire.ts";
import { MetaError } from "../../common/errors.ts";
import type {
  MembershipReport,
  Reconfiguration,
  ReconfigurationOutcome,
} from "../../protocol/reconfiguration.ts";
import { fetchAdminJson } from "./admin-connection.ts";
import {
  createJsonOption,
  parseIds,
  parseNode,
  parseNonNegativeInteger,
  splitAtEquals,
  addAdminPortOptions,
  type AdminPortFlags,
  type JsonFlag,
} from "./flags.ts";
import { print, printJson, formatTable, printWarning } from "./output.ts";

const WATCH_POLL_INTERVAL_MS = 250;

type Watchdog = ClusterView["watchdog"];

interface Flags extends AdminPortFlags, JsonFlag {
  add?: Reconfiguration["add"];
  remove?: number[];
  members?: Reconfiguration["members"];
  voter?: number[];
  learner?: number[];
  weight?: Reconfiguration["weights"];
  group?: Reconfiguration["groups"];
  watchdog?: NonNullable<Reconfiguration["watchdog"]>["mode"];
  pauseWatchdog?: true;
  resumeWatchdog?: true;
  version?: number;
  dryRun?: true;
  watch?: true;
}

export function addReconfigCommand(program: Command): void {
  addAdminPortOptions(program.command("reconfig"))
    .description("change the membership in one step; with no change, print it")
    .option("--add <id=host:port[:learner]>", "add a node by its Raft address", createListParser(parseMember))
    .option("--remove <id>", "remove a member", parseIds)
    .addOption(
      new Option("--members <id=host:port[:learner]>", "the whole new member list")
        .argParser(createListParser(parseMember))
        .conflicts(["add", "remove"]),
    )
    .option("--voter <id>", "promote a learner to voter", parseIds)
    .option("--learner <id>", "demote a voter to learner", parseIds)
    .option("--weight <id=n>", "set the weight of a member's vote", createListParser(parseWeight))
    .option(
      "--group <name=id,id>",
      "move members into a group; an empty name removes them from their group",
      parseGroup,
    )
    .addOption(
      new Option("--watchdog <mode>", "set the watchdog's mode").choices(["alert", "shrink", "recover"]),
    )
    .addOption(
      new Option("--pause-watchdog", "stop the watchdog from changing anything").conflicts("resumeWatchdog"),
    )
    .option("--resume-watchdog", "resume a paused watchdog")
    .option("--version <n>", "change nothing unless the membership has this version", parseNonNegativeInteger)
    .option("--dry-run", "print the resulting membership, and change nothing")
    .option("--watch", "print the membership now and whenever it changes")
    .addOption(createJsonOption())
    .action(runReconfig);
}

async function runReconfig(flags: Flags): Promise<void> {
  const change = buildChange(flags);
  if (!Object.values(change).some(Boolean)) return showMembership(flags);
  if (flags.watch) throw new MetaError("INVALID_ARGUMENT", "--watch only reads. Make the change without it.");

  const request: Reconfiguration = { ...change, version: flags.version, dryRun: flags.dryRun };
  // Fetch the watchdog settings first, because the change may remove the connected member.
  const previousWatchdog = flags.json ? undefined : await fetchWatchdog(flags);
  const outcome = await fetchAdminJson<ReconfigurationOutcome>(flags, "/v1/cluster/reconfig", request);
  if (flags.json) return printJson(outcome);
  const heading = flags.dryRun ? "Dry run: nothing was changed. The result would be:" : "Changed.";
  const watchdog = previousWatchdog && {
    mode: change.watchdog?.mode ?? previousWatchdog.mode,
    paused: change.watchdog?.paused ?? previousWatchdog.paused,
  };
  await print(
    outcome.changed ? heading : "Nothing to change.",
    ...formatMembership(outcome.membership, watchdog),
  );
  for (const warning of outcome.warnings) printWarning(warning);
}

function buildChange(flags: Flags): Reconfiguration {
  const { add, remove, members, watchdog: mode } = flags;
  const paused = flags.resumeWatchdog ? false : flags.pauseWatchdog;
  const watchdog = mode === undefined && paused === undefined ? undefined : { mode, paused };
  const votes = { voters: flags.voter, learners: flags.learner, weights: flags.weight, groups: flags.group };
  return { add, remove, members, ...votes, watchdog };
}

async function showMembership(flags: Flags): Promise<void> {
  let shownVersion: number | undefined;
  for (;;) {
    const membership = await fetchAdminJson<MembershipReport>(flags, "/v1/cluster/membership");
    if (membership.version !== shownVersion) {
      await (flags.json
        ? printJson(membership)
        : print(...formatMembership(membership, await fetchWatchdog(flags))));
    }
    if (!flags.watch) return;
    shownVersion = membership.version;
    await sleep(WATCH_POLL_INTERVAL_MS);
  }
}

/** Returns `undefined` while the member is starting. */
async function fetchWatchdog(flags: Flags): Promise<Watchdog | undefined> {
  return (await fetchAdminJson<NodeView>(flags, "/v1/node")).cluster?.watchdog;
}

function formatMembership(
  { version, members, failures_tolerated }: MembershipReport,
  watchdog: Watchdog | undefined,
): string[] {
  const rows = members.map(({ id, role, weight, group, endpoint }) => [
    id,
    role,
    weight,
    group || "-",
    endpoint,
  ]);
  return [
    `Version: ${version}`,
    `Failures tolerated: ${failures_tolerated}`,
    ...(watchdog ? [`Watchdog: ${watchdog.mode}${watchdog.paused ? ", paused" : ""}`] : []),
    ...formatTable([["ID", "ROLE", "WEIGHT", "GROUP", "ENDPOINT"], ...rows]),
  ];
}

/** Returns a parser for a flag that may be repeated, or may hold a comma-separated list. */
function createListParser<Item>(parse: (text: string) => Item) {
  return (text: string, previous: Item[] = []) => [...previous, ...text.split(",").map(parse)];
}

function parseMember(text: string) {
  const node = text.replace(/:learner$/i, "");
  return { ...parseNode(node), learner: node !== text };
}

function parseWeight(text: string) {
  const [id, weight] = splitAtEquals(text, "1=3");
  return { id: parseNonNegativeInteger(id), weight: parseNonNegativeInteger(weight) };
}

function parseGroup(text: string, previous: NonNullable<Flags["group"]> = []) {
  const [name, ids] = splitAtEquals(text, "east=1,2,3");
  return [...previous, { name, ids: parseIds(ids) }];
}
