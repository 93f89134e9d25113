import type { Entry, LogId } from "../../../src/raft/entry.ts";
import { type Membership, NO_MEMBERSHIP } from "../../../src/raft/membership.ts";
import { formatLogId } from "../fakes/format-message.ts";
import { Violation } from "./violation.ts";

/** An entry that some log has contained. The chain of `parent` links is the whole log before it. */
export interface KnownEntry extends LogId {
  readonly payload: Buffer;
  readonly parent: KnownEntry | undefined;
  /** The membership in effect from this entry on. */
  readonly membership: Membership;
  committed: boolean;
  /** The digest of the first observed state whose last applied entry is this entry. */
  digest?: string;
}

/**
 * Every entry ever sent or stored. By the log matching property, a term and an index identify one node of this tree.
 */
export class EntryTree {
  readonly root: KnownEntry = {
    term: 0,
    index: 0,
    payload: Buffer.alloc(0),
    parent: undefined,
    membership: NO_MEMBERSHIP,
    committed: true,
  };
  readonly #byIndex: KnownEntry[][] = [[this.root]];

  find({ term, index }: LogId): KnownEntry | undefined {
    return this.#byIndex[index]?.find((knownEntry) => knownEntry.term === term);
  }

  /** Adds `entries`, which follow `previous` in the log of `nodeName`, and returns those that are new to the tree. */
  add(previous: LogId, entries: readonly Entry[], nodeName: string): KnownEntry[] {
    const added: KnownEntry[] = [];
    let parent = this.find(previous);
    // A leader can refer to its own entry as `previous` before it has stored or sent that entry.
    if (!parent) return added;
    for (const { term, index, payload, membership } of entries) {
      let knownEntry = this.find({ term, index });
      if (!knownEntry) {
        knownEntry = {
          term,
          index,
          payload,
          parent,
          membership: membership ?? parent.membership,
          committed: false,
        };
        (this.#byIndex[index] ??= []).push(knownEntry);
        added.push(knownEntry);
      }
      const isSame =
        knownEntry.parent === parent &&
        (knownEntry.payload === payload || knownEntry.payload.equals(payload));
      if (!isSame || index !== parent.index + 1 || term < parent.term) {
        throw new Violation(
          "LogMatching",
          `${nodeName} has a conflicting log up to ${formatLogId(knownEntry)}`,
        );
      }
      parent = knownEntry;
    }
    return added;
  }
}

export function getAncestorAt(entry: KnownEntry, index: number): KnownEntry {
  while (entry.index > index && entry.parent) entry = entry.parent;
  return entry;
}
