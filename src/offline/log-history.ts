import type { EntryTimestamps } from "../kv/interfaces.ts";
import { decodePayload } from "../node/log/payload.ts";
import type { Command, Operation, WriteRequest } from "../protocol/commands.ts";
import { decodeWriteRequest } from "../protocol/codec/decode-commands.ts";
import type { Key } from "../protocol/key.ts";
import type { Entry, LogId } from "../raft/entry.ts";
import type { Membership } from "../raft/membership.ts";
import { ExpiryTracker, type LoggedExpiry } from "./logged-expiries.ts";

/** A log entry, decoded. */
export interface HistoryEntry extends LogId, EntryTimestamps {
  readonly membership: Membership | undefined;
  readonly expiries: readonly LoggedExpiry[];
  readonly writeRequests: readonly WriteRequest[];
}

export interface HistoryFilter {
  /** `from` and `to` are inclusive log indexes. */
  readonly from: number;
  readonly to: number;
  /** Keeps only the commands and expiries that could have changed this key. */
  readonly key: Key | undefined;
}

/** `entries` should start at the first entry of the log, because each expiry is derived from an earlier put. */
export async function* decodeLogHistory(
  entries: AsyncIterable<Entry>,
  { from, to, key }: HistoryFilter,
): AsyncGenerator<HistoryEntry, void> {
  const expiryTracker = new ExpiryTracker();
  const keyFilter = key === undefined ? undefined : new KeyFilter(key);
  for await (const { term, index, payload, membership } of entries) {
    if (index > to) return;
    const { proposals, ...timestamps } = decodePayload(payload);
    const writeRequests = proposals.flatMap((proposal) => proposal.submissions.map(decodeWriteRequest));
    const expiries = expiryTracker.takeDue(timestamps.timeMs);
    for (const command of writeRequests.flatMap(({ commands }) => commands)) {
      if (command.kind === "transaction") expiryTracker.trackTransaction(command, index, timestamps.timeMs);
    }
    const unfiltered = { term, index, ...timestamps, membership, expiries, writeRequests };
    const entry = keyFilter ? keyFilter.filterEntry(unfiltered) : unfiltered;
    if (entry && index >= from) yield entry;
  }
}

class KeyFilter {
  readonly #key: Key;
  /** The leases used to put or lock the key. Revoking such a lease may delete the key or release the lock. */
  readonly #leases = new Set<number>();

  constructor(key: Key) {
    this.#key = key;
  }

  filterEntry(entry: HistoryEntry): HistoryEntry | undefined {
    const expiries = entry.expiries.filter(({ key }) => key === this.#key);
    const writeRequests = entry.writeRequests
      .map((request) => ({ ...request, commands: request.commands.filter(this.#affectsKey) }))
      .filter(({ commands }) => commands.length > 0);
    const isEmpty = expiries.length === 0 && writeRequests.length === 0;
    return isEmpty ? undefined : { ...entry, membership: undefined, expiries, writeRequests };
  }

  readonly #affectsKey = (command: Command): boolean => {
    if (command.kind === "revokeLease") return this.#leases.has(command.lease);
    if (command.kind === "newEpoch") return this.#leases.size > 0;
    if (command.kind === "acquire" && command.key === this.#key) this.#leases.add(command.lease);
    if (command.kind !== "transaction") return "key" in command && command.key === this.#key;
    const changes = command.branches.flatMap(({ operations }) => operations.filter(this.#mayChangeKey));
    for (const change of changes) if ("lease" in change && change.lease) this.#leases.add(change.lease);
    return changes.length > 0;
  };

  readonly #mayChangeKey = (operation: Operation): boolean => {
    const key = this.#key;
    switch (operation.kind) {
      case "get":
        return false;
      case "deletePrefix":
        return key.startsWith(operation.key);
      case "putSequential":
        return key.startsWith(operation.key) || key === operation.counterKey;
      default:
        return key === operation.key;
    }
  };
}
