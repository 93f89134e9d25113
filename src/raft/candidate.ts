import type { RoleContext } from "./context.ts";
import { hasVote, isSameNode, type NodeIdentity, getParticipants } from "./membership.ts";
import type { VoteReply } from "./messages.ts";

/** One round of vote requests. A pre-vote round changes no node's term. */
export class Candidate {
  readonly kind = "candidate";
  readonly pre: boolean;
  readonly #context: RoleContext;
  readonly #transfer: boolean;
  /** The incarnations of the voters that have granted their vote. */
  readonly #granted = new Set<string>();
  #hasYielded = false;

  constructor(context: RoleContext, stage: "preVote" | "vote" | "transfer") {
    this.#context = context;
    this.pre = stage === "preVote";
    this.#transfer = stage === "transfer";
    this.requestVotes();
  }

  get hasWon(): boolean {
    return this.#context.log.quorum.isReachedBy(
      (voter) => isSameNode(voter, this.#context.self) || this.#granted.has(voter.incarnation),
    );
  }

  /** Sends a vote request to every other voter that has not granted its vote yet. */
  requestVotes(): void {
    const { self, log } = this.#context;
    const request = { term: this.#candidateTerm, pre: this.pre, transfer: this.#transfer, last: log.last };
    for (const member of getParticipants(log.membership)) {
      if (!hasVote(log.membership, member) || isSameNode(member, self)) continue;
      if (!this.#granted.has(member.incarnation)) this.#context.send(member, { kind: "vote", ...request });
    }
  }

  recordVote(from: NodeIdentity, { term, pre, granted }: VoteReply): void {
    if (granted && pre === this.pre && term === this.#candidateTerm) this.#granted.add(from.incarnation);
  }

  /**
   * Two nodes that win their pre-votes at the same time split the real vote, which costs an election timeout. The node
   * with the shorter log or the higher id therefore lets the other go first, but only once, in case the other cannot
   * win.
   */
  yieldOnce(): boolean {
    if (!this.pre || this.#hasYielded) return false;
    this.#hasYielded = true;
    return true;
  }

  get #candidateTerm(): number {
    return this.#context.term + (this.pre ? 1 : 0);
  }
}
