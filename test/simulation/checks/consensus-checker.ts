import type { PeerMessage, MessageHeader } from "../../../src/node/interfaces/network.ts";
import { compareLogIds, type Entry, type LogId } from "../../../src/raft/entry.ts";
import { hasVote, isSameNode, type NodeIdentity } from "../../../src/raft/membership.ts";
import { Quorum } from "../../../src/raft/quorum.ts";
import { formatLogId } from "../fakes/format-message.ts";
import {
  getEntry,
  type Directory,
  getEffectiveMembership,
  getLastLogIdAfterRestart,
} from "../fakes/directory.ts";
import { getAncestorAt, EntryTree, type KnownEntry } from "./entry-tree.ts";
import { Violation } from "./violation.ts";

interface ObservedNode {
  readonly name: string;
  readonly directory: Directory;
}

/** Checks Raft's safety properties from the outside, using only what members send, store and apply. */
export class ConsensusChecker {
  readonly tree = new EntryTree();
  /** The last entry that any node has treated as committed. */
  committed = this.tree.root;
  /** For a scenario in which an operator forces a recovery while the old majority runs. */
  allowsSplitBrain = false;
  readonly #getNodes: () => readonly ObservedNode[];
  readonly #onCommit: (entry: KnownEntry) => void;
  readonly #leaders = new Map<number, NodeIdentity>();
  readonly #lastEntryByTerm = new Map<number, KnownEntry>();
  #highestTerm = 0;
  /** `committed` was committed in this term or an earlier one. */
  #committedByTerm = 0;
  #clusterId: string | undefined;

  constructor(getNodes: () => readonly ObservedNode[], onCommit: (entry: KnownEntry) => void) {
    this.#getNodes = getNodes;
    this.#onCommit = onCommit;
  }

  get leaderTermCount(): number {
    return this.#lastEntryByTerm.size;
  }

  recordSent(sender: ObservedNode, header: MessageHeader, message: PeerMessage): void {
    switch (message.kind) {
      case "append":
        this.#recordLeader(header.from, message.term);
        this.#addEntries(message.previous, message.entries, sender);
        return this.#recordCommitIndex(message.term, message.commit);
      case "heartbeat":
        this.#recordLeader(header.from, message.term);
        return this.#recordCommitIndex(message.term, message.commit);
      case "voteReply":
        if (message.granted && !message.pre) checkVoteStored(sender, header.to, message.term);
        return;
      case "vote":
        if (!message.pre) checkVoteStored(sender, header.from, message.term);
        return;
      case "accepted":
        if (
          message.term === sender.directory.vote.term &&
          getLastLogIdAfterRestart(sender.directory).index < message.index
        ) {
          throw new Violation(
            "PromiseNotDurable",
            `${sender.name} acknowledges unsynced index ${message.index}`,
          );
        }
    }
  }

  recordStored(node: ObservedNode, entries: readonly Entry[]): void {
    const { directory } = node;
    if (entries[0])
      this.#addEntries(getEntry(directory, entries[0].index - 1) ?? directory.purged, entries, node);
  }

  recordApplied(name: string, id: LogId, digest: string | undefined): void {
    const entry = this.tree.find(id);
    if (!entry)
      throw new Violation("PromiseNotDurable", `${name} applied ${formatLogId(id)}, which no log contains`);
    this.#commit(entry);
    if (digest !== undefined && (entry.digest ??= digest) !== digest) {
      throw new Violation(
        "StateDiverged",
        `${name} has digest ${digest} at index ${id.index}, but others have ${entry.digest}`,
      );
    }
  }

  #recordLeader(leader: NodeIdentity, term: number): void {
    const knownLeader = this.#leaders.get(term);
    if (!knownLeader) this.#leaders.set(term, leader);
    else if (!isSameNode(knownLeader, leader)) {
      throw new Violation("ElectionSafety", `n${knownLeader.id} and n${leader.id} both lead term ${term}`);
    }
  }

  #addEntries(previous: LogId, entries: readonly Entry[], node: ObservedNode): void {
    for (const entry of this.tree.add(previous, entries, node.name)) {
      const { term, membership } = entry;
      if ((this.#clusterId ??= membership.clusterId) !== membership.clusterId) {
        throw new Violation("SecondCluster", `${node.name} bootstrapped a second cluster`);
      }
      const isAfterCommitTerm =
        term > this.#committedByTerm && membership.epoch === this.committed.membership.epoch;
      if (
        !this.#lastEntryByTerm.has(term) &&
        isAfterCommitTerm &&
        getAncestorAt(entry, this.committed.index) !== this.committed
      ) {
        const missingLogId = formatLogId(this.committed);
        throw new Violation(
          "LeaderCompleteness",
          `the leader of term ${term} lacks committed ${missingLogId}`,
        );
      }
      this.#lastEntryByTerm.set(term, entry);
      this.#highestTerm = Math.max(this.#highestTerm, term);
    }
  }

  #recordCommitIndex(term: number, commit: number): void {
    const last = this.#lastEntryByTerm.get(term);
    if (last && !last.committed && commit <= last.index) this.#commit(getAncestorAt(last, commit));
  }

  #commit(entry: KnownEntry): void {
    if (entry.committed) return;
    const path: KnownEntry[] = [];
    for (let ancestor = entry; !ancestor.committed; ancestor = ancestor.parent!) path.push(ancestor);
    path.reverse();
    const epochsAhead = entry.membership.epoch - this.committed.membership.epoch;
    if (epochsAhead < 0) {
      if (this.allowsSplitBrain) return;
      throw new Violation("SplitBrain", `${formatLogId(entry)} was committed in a stale epoch`);
    }
    // Only a forced recovery may discard committed entries.
    if (path[0]!.parent !== this.committed && epochsAhead === 0) {
      const conflictingIds = `${formatLogId(entry)} and ${formatLogId(this.committed)}`;
      throw new Violation(
        "CommittedEntryReplaced",
        `${conflictingIds} are both committed, in different logs`,
      );
    }
    this.committed = entry;
    this.#committedByTerm = this.#highestTerm;
    this.#checkNoNodeCanWinWithout(entry);
    for (const ancestor of path) {
      ancestor.committed = true;
      this.#onCommit(ancestor);
    }
  }

  /**
   * Checks leader completeness without waiting for an election: if every machine lost power now, no node that lacks
   * `entry` may be able to win a quorum of votes.
   */
  #checkNoNodeCanWinWithout(entry: KnownEntry): void {
    const nodes = this.#getNodes().filter(({ directory }) => !directory.quarantineReason);
    for (const { name, directory } of nodes) {
      const last = getLastLogIdAfterRestart(directory);
      const lastEntry = this.tree.find(last);
      if (!lastEntry || getAncestorAt(lastEntry, entry.index) === entry) continue;
      const membership = getEffectiveMembership(directory);
      if (membership.epoch !== entry.membership.epoch || !hasVote(membership, directory.identity)) continue;
      const wouldVote = (voter: NodeIdentity) =>
        nodes.some(
          (other) =>
            isSameNode(other.directory.identity, voter) &&
            compareLogIds(last, getLastLogIdAfterRestart(other.directory)) >= 0,
        );
      if (new Quorum(membership).isReachedBy(wouldVote)) {
        throw new Violation(
          "LeaderCompleteness",
          `${name} can win an election without committed ${formatLogId(entry)}`,
        );
      }
    }
  }
}

function checkVoteStored({ name, directory }: ObservedNode, candidate: NodeIdentity, term: number): void {
  const { vote } = directory;
  if (vote.term > term || (vote.term === term && vote.votedFor && isSameNode(vote.votedFor, candidate)))
    return;
  throw new Violation(
    "PromiseNotDurable",
    `${name} votes for n${candidate.id} in term ${term} before that vote is durable`,
  );
}
