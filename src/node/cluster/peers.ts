import type { Clock } from "../../common/clock.ts";
import { isSameNode, type Member, type NodeIdentity, getParticipants } from "../../raft/membership.ts";
import type { RaftStatus } from "../../raft/status.ts";
import type { NodeSettings } from "../interfaces/environment.ts";
import type { Network, PeerMessage, MessageHeader } from "../interfaces/network.ts";
import { getElectionTimeoutMs } from "../timeouts.ts";

interface Contact {
  address: string;
  lastContactAtMs: number;
  header?: MessageHeader;
}

/** Above this count, the oldest contact that is in no membership (such as a removed node) is evicted. */
const MAX_CONTACTS = 256;

export interface PeersDependencies {
  readonly raft: RaftStatus;
  readonly network: Pick<Network, "send">;
  readonly clock: Clock;
  readonly settings: Pick<NodeSettings, "addresses" | "heartbeatMs">;
}

/** Tracks the other nodes' addresses and last contact times, and sends messages to them. */
export class Peers {
  /** Empty until the node has bootstrapped a cluster or been admitted to one. */
  clusterId: string;
  readonly #dependencies: PeersDependencies;
  /** By incarnation. */
  readonly #contacts = new Map<string, Contact>();

  constructor(dependencies: PeersDependencies, clusterId: string) {
    this.#dependencies = dependencies;
    this.clusterId = clusterId;
  }

  /** Returns the other members of the committed and the latest membership. */
  getOtherMembers(): Member[] {
    const { membership, committedMembership } = this.#dependencies.raft.log;
    const participants = [...getParticipants(committedMembership), ...getParticipants(membership)];
    const byIncarnation = new Map(participants.map((member) => [member.incarnation, member]));
    // An imported directory lists members whose incarnations are not known yet.
    byIncarnation.delete("");
    byIncarnation.delete(this.#dependencies.raft.self.incarnation);
    return [...byIncarnation.values()];
  }

  /** Prefers the address of the node's last message to the membership's, because recording a move may need its vote. */
  getAddress(node: NodeIdentity): string | undefined {
    return this.#findContact(node)?.address;
  }

  /** Returns Infinity if there has been no contact since this node started. */
  getMsSinceLastContact(node: NodeIdentity): number {
    if (isSameNode(node, this.#dependencies.raft.self)) return 0;
    const lastContactAtMs = this.#contacts.get(node.incarnation)?.lastContactAtMs ?? -Infinity;
    return this.#dependencies.clock.monotonicMs() - lastContactAtMs;
  }

  /** Every member probes every other member once per election timeout, so this tolerates two lost probes. */
  readonly isReachable = (node: NodeIdentity): boolean =>
    this.getMsSinceLastContact(node) < 3 * getElectionTimeoutMs(this.#dependencies.settings);

  /**
   * Returns false if the same incarnation was recently in contact from another address: the directory may be a copy.
   */
  recordContact(node: NodeIdentity, address: string): boolean {
    const nowMs = this.#dependencies.clock.monotonicMs();
    const contact = this.#contacts.get(node.incarnation) ?? this.#addContact(node, address);
    if (contact.address !== address) {
      if (nowMs - contact.lastContactAtMs < 2 * getElectionTimeoutMs(this.#dependencies.settings))
        return false;
      contact.address = address;
    }
    contact.lastContactAtMs = nowMs;
    return true;
  }

  send(to: NodeIdentity, message: PeerMessage): void {
    const contact = this.#findContact(to);
    if (contact)
      this.#dependencies.network.send(contact.address, this.#getCachedHeader(contact, to), message);
  }

  createHeader(to: NodeIdentity): MessageHeader {
    return {
      clusterId: this.clusterId,
      epoch: this.#dependencies.raft.log.membership.epoch,
      from: this.#dependencies.raft.self,
      fromAddress: this.#dependencies.settings.addresses.raft,
      to: { id: to.id, incarnation: to.incarnation },
    };
  }

  /** Adopts the addresses of a new membership, except for nodes that are reachable at their current address. */
  updateAddressesFromMembership(): void {
    for (const member of this.getOtherMembers()) {
      const contact = this.#contacts.get(member.incarnation);
      if (contact && !this.isReachable(member)) contact.address = member.addresses.raft;
    }
  }

  #getCachedHeader(contact: Contact, to: NodeIdentity): MessageHeader {
    const { header } = contact;
    if (header?.epoch === this.#dependencies.raft.log.membership.epoch && header.clusterId === this.clusterId)
      return header;
    return (contact.header = this.createHeader(to));
  }

  #findContact(node: NodeIdentity): Contact | undefined {
    const contact = this.#contacts.get(node.incarnation);
    if (contact) return contact;
    const member = this.getOtherMembers().find((other) => isSameNode(other, node));
    return member && this.#addContact(node, member.addresses.raft);
  }

  #addContact(node: NodeIdentity, address: string): Contact {
    if (this.#contacts.size >= MAX_CONTACTS) {
      const members = new Set(this.getOtherMembers().map((member) => member.incarnation));
      const nonMember = this.#contacts.keys().find((incarnation) => !members.has(incarnation));
      if (nonMember !== undefined) this.#contacts.delete(nonMember);
    }
    const contact = { address, lastContactAtMs: -Infinity };
    this.#contacts.set(node.incarnation, contact);
    return contact;
  }
}
