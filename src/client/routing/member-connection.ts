import { PIPELINE_KEEPALIVE_INTERVAL_MS, type Cluster } from "../../pipeline/messages.ts";
import type { Link } from "./link.ts";

/** Timeouts count ticks instead of reading a clock, so that suspending this process does not time out a member. */
export const TICK_MS = 100;

const UNRESPONSIVE_TICKS = (2.5 * PIPELINE_KEEPALIVE_INTERVAL_MS) / TICK_MS;
const STALLED_TICKS = 3;
const CONNECT_TIMEOUT_TICKS = 50;
const RECEIVE_TIMEOUT_TICKS = 300;

/** A link to one member, with the member's last reported status and its health. */
export class MemberConnection {
  readonly address: string;
  readonly link: Link;
  /** `undefined` until the member has sent its first status. */
  cluster: Cluster | undefined;
  isClosed = false;
  /** The number of open requests in `unary` mode, which expect an immediate response. */
  unaryRequestCount = 0;
  /** The number of open requests in `sticky` mode, which are not rerouted to another member. */
  stickyRequestCount = 0;
  /** The number of consecutive ticks for which the router has not needed this connection. */
  idleTicks = 0;

  #ticksSinceLastMessage = 0;
  #stalledTicks = 0;

  constructor(address: string, link: Link) {
    this.address = address;
    this.link = link;
  }

  get isHealthy(): boolean {
    return this.#healthRank === 2;
  }

  get isLeader(): boolean {
    return this.cluster !== undefined && this.cluster.leaderId === this.cluster.memberId;
  }

  /** A unary request is pending, and no message has arrived for `STALLED_TICKS`. The member may only be busy. */
  get isStalled(): boolean {
    return this.#stalledTicks >= STALLED_TICKS;
  }

  get isTimedOut(): boolean {
    return this.#ticksSinceLastMessage >= (this.cluster ? RECEIVE_TIMEOUT_TICKS : CONNECT_TIMEOUT_TICKS);
  }

  /** The connection was opened less than two ticks ago, and the first status may still arrive. */
  get isRecentlyDialed(): boolean {
    return !this.cluster && this.#ticksSinceLastMessage < 2;
  }

  /** The reason why the member cannot serve requests, or `undefined` if it can. */
  get problem(): string | undefined {
    if (!this.cluster) return "no response yet";
    if (this.#ticksSinceLastMessage >= UNRESPONSIVE_TICKS) return "the member has stopped responding";
    return this.cluster.notReady || undefined;
  }

  recordMessage(): void {
    this.#ticksSinceLastMessage = this.#stalledTicks = 0;
  }

  tick(): void {
    this.#ticksSinceLastMessage++;
    this.#stalledTicks = this.unaryRequestCount > 0 ? this.#stalledTicks + 1 : 0;
  }

  /** A frozen leader still looks healthy, so a member with a later epoch or term is preferred. */
  isBetterThan(other: MemberConnection): boolean {
    if (!this.cluster || !other.cluster) return other.cluster === undefined;
    if (this.#healthRank !== other.#healthRank) return this.#healthRank > other.#healthRank;
    if (!this.isHealthy) return false;
    const comparison = this.cluster.epoch - other.cluster.epoch || this.cluster.term - other.cluster.term;
    return comparison === 0 ? this.isLeader && !other.isLeader : comparison > 0;
  }

  /** 2: ready and knows a leader. 1: responsive, but not ready or leaderless. 0: unresponsive or stopping. */
  get #healthRank(): number {
    if (!this.cluster || this.cluster.stopping || this.#ticksSinceLastMessage >= UNRESPONSIVE_TICKS) return 0;
    return this.cluster.notReady === "" && this.cluster.leaderId !== undefined ? 2 : 1;
  }
}
