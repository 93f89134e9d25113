import type { ExpiredLease } from "../../../offline/expired-leases.ts";
import type { HistoryEntry } from "../../../offline/log-history.ts";
import { isAlwaysTrue } from "../../../offline/logged-expiries.ts";
import type { Branch, Command, Operation, Predicate, WriteRequest } from "../../../protocol/commands.ts";
import { toExpiryMs } from "../../../protocol/expiry.ts";
import type { Member, Membership } from "../../../raft/membership.ts";
import { formatFields, quoteKey, formatTime, formatValue } from "./formats.ts";

const COMPARISON_OPERATORS = { eq: "==", ne: "!=", lt: "<", le: "<=", gt: ">", ge: ">=" };

const indentLines = (lines: string[]) => lines.map((line) => `  ${line}`);

export function formatEntry(entry: HistoryEntry, isCommitted: boolean): string[] {
  const { timeMs, term, index, membership, expiries, writeRequests } = entry;
  return [
    `${formatTime(timeMs)} term ${term} index ${index}${isCommitted ? "" : " (not known to be committed)"}`,
    ...indentLines([
      ...(membership ? formatMembership(membership) : []),
      ...expiries.map(
        ({ key, expiryMs, setBy, certain }) =>
          `expire ${quoteKey(key)}: due ${formatTime(expiryMs)}, ${certain ? "as" : "if still as"} entry ${setBy} put it`,
      ),
      ...writeRequests.flatMap(formatWriteRequest),
    ]),
  ];
}

export function formatExpiredLease({ lease, afterIndex, afterTimeMs }: ExpiredLease): string {
  return `lease ${lease} expired, with its keys and locks: last referenced at ${formatTime(afterTimeMs)}, index ${afterIndex}`;
}

function formatMembership({ epoch, watchdog, members, outgoing }: Membership): string[] {
  const formatMember = ({ id, role, addresses, weight, group, incarnation }: Member) =>
    `node ${id} ${role} ${addresses.raft}${formatFields({ weight, group: group || undefined, incarnation })}`;
  const joint_with = outgoing?.map(({ id }) => id).join(",");
  return [
    `membership${formatFields({ epoch, watchdog: watchdog.mode, paused: watchdog.paused || undefined, joint_with })}`,
    ...indentLines(members.map(formatMember)),
  ];
}

function formatWriteRequest({ author: { user, address }, retry, commands }: WriteRequest): string[] {
  const authorText =
    [user && `user ${JSON.stringify(user)}`, address].filter(Boolean).join(" at ") || "the cluster";
  return [
    `by ${authorText}${formatFields({ session: retry?.session, request: retry?.number })}`,
    ...indentLines(commands.flatMap(formatCommand)),
  ];
}

function formatCommand(command: Command): string[] {
  switch (command.kind) {
    case "transaction":
      return formatBranches(command.branches);
    case "acquire": {
      const { key, lease, permits, wait, value } = command;
      return [`acquire ${quoteKey(key)} ${formatValue(value)}${formatFields({ lease, permits, wait })}`];
    }
    case "release":
      return [`release ${quoteKey(command.key)} ticket=${command.ticket}`];
    default: {
      const { kind, ...fields } = command;
      const details = Object.entries(fields).map(([name, value]) => ` ${name}=${JSON.stringify(value)}`);
      return [kind + details.join("")];
    }
  }
}

function formatBranches(branches: readonly Branch[]): string[] {
  const lines: string[][] = [];
  for (const [index, { predicate, operations }] of branches.entries()) {
    const body = operations.length > 0 ? operations.map(formatOperation) : ["nothing"];
    if (predicate === undefined || isAlwaysTrue(predicate)) {
      lines.push(index === 0 ? body : ["else", ...indentLines(body)]);
      break;
    }
    lines.push([`${index === 0 ? "if" : "else if"} ${formatPredicate(predicate)}`, ...indentLines(body)]);
  }
  return lines.flat();
}

function formatPredicate(predicate: Predicate): string {
  switch (predicate.kind) {
    case "all":
    case "any": {
      const parts = predicate.children.map(formatPredicate);
      return parts.length > 1
        ? `(${parts.join(predicate.kind === "all" ? " and " : " or ")})`
        : (parts[0] ?? "true");
    }
    case "holdsLock":
      return `holdsLock(${quoteKey(predicate.key)}, ${predicate.token})`;
    default: {
      const given = predicate.kind === "value" ? formatValue(predicate.given) : predicate.given.toString();
      return `${predicate.kind}(${quoteKey(predicate.key)}) ${COMPARISON_OPERATORS[predicate.comparison]} ${given}`;
    }
  }
}

function formatOperation(operation: Operation): string {
  const head = `${operation.kind} ${quoteKey(operation.key)}`;
  const ifSeq = "ifSeq" in operation ? operation.ifSeq : undefined;
  if (operation.kind === "increment") {
    return head + formatFields({ delta: operation.delta, floor: operation.floor, ifSeq });
  }
  if (!("value" in operation)) return head + formatFields({ ifSeq });
  const { value, ttlMs, expireAt, lease } = operation;
  const counter = "counterKey" in operation ? quoteKey(operation.counterKey) : undefined;
  const expires = expireAt === undefined ? undefined : formatTime(toExpiryMs(expireAt));
  return `${head} ${formatValue(value)}${formatFields({ counter, ifSeq, ttlMs, expires, lease })}`;
}
