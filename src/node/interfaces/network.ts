import type { NodeIdentity } from "../../raft/membership.ts";
import type { RaftMessage } from "../../raft/messages.ts";
import type { Snapshot } from "./disk.ts";

/** A proposal for the leader's log. The leader accepts it at most once, and only in `term`. */
export interface Forward {
  readonly kind: "forward";
  readonly term: number;
  readonly bootId: string;
  readonly number: number;
  /** The sender's first pending sequence number. The leader may drop its deduplication state for lower numbers. */
  readonly settledBelow: number;
  readonly submissions: readonly Buffer[];
}

export interface ReadIndexRequest {
  readonly kind: "readIndex";
  readonly bootId: string;
  readonly number: number;
}

export interface ReadIndexReply {
  readonly kind: "readIndexReply";
  readonly bootId: string;
  readonly number: number;
  readonly index: number;
}

export type PeerMessage = RaftMessage | Forward | ReadIndexRequest | ReadIndexReply;

/** The sender and recipient of a message. A node reuses the object until a field changes, so it is sent only once. */
export interface MessageHeader {
  readonly clusterId: string;
  readonly epoch: number;
  readonly from: NodeIdentity;
  readonly fromAddress: string;
  readonly to: NodeIdentity;
}

/** The client side of the Raft port. */
export interface Network {
  /** May drop, delay, duplicate or reorder the message. */
  send(address: string, header: MessageHeader, message: PeerMessage): void;
  /**
   * Sends an infrequent request. The request and reply are JSON values (see `peer-calls.ts`). Rejects with the peer's
   * `MetaError`, with UNAVAILABLE if the request certainly did not arrive, or else with OUTCOME_UNKNOWN.
   */
  call(address: string, request: unknown, timeoutMs: number): Promise<unknown>;
  /** The snapshot's `rows` have an idle timeout, but no limit on the total duration. */
  pullSnapshot(address: string, header: MessageHeader, minIndex: number): Promise<Snapshot>;
}

/** The server side of the Raft port. */
export interface PeerHandler {
  receive(header: MessageHeader, message: PeerMessage): void;
  /** `caller` identifies the requester in log messages. */
  handleRequest(request: unknown, caller: string): Promise<unknown>;
  serveSnapshot(header: MessageHeader, minIndex: number): Promise<Snapshot>;
  /** The connection to `address` closed and a reconnection was refused, so no process listens there. */
  onConnectionRefused(address: string): void;
}
