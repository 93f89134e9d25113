import type { Cancel, Clock } from "../../common/clock.ts";
import { MetaError } from "../../common/errors.ts";
import type { Cluster, Response, ServerMessage } from "../../pipeline/messages.ts";
import { EndpointList } from "./endpoint-list.ts";
import { MemberConnection, TICK_MS } from "./member-connection.ts";
import type { Dial } from "./link.ts";

/** An unused connection stays open this long, in case the current connection becomes unhealthy again. */
const IDLE_TIMEOUT_TICKS = 20;

export interface RouterOptions {
  readonly endpoints: readonly string[];
  readonly discover: boolean;
  readonly dial: Dial;
  readonly clock: Clock;
}

export interface RouterEvents {
  onResponse(response: Response): void;
  /** `current` has changed, or a connection has closed. */
  onReroute(): void;
  /** The cluster was restored, recovered or replaced, so existing session and lease ids are invalid. */
  onClusterReset(): void;
}

/**
 * Maintains a connection to the best reachable member, normally the leader. The router dials other members while the
 * current connection is unhealthy or stalled, and switches only to a better connection.
 */
export class Router {
  readonly #options: RouterOptions;
  readonly #events: RouterEvents;
  readonly #endpoints: EndpointList;
  readonly #connections = new Map<string, MemberConnection>();
  #current: MemberConnection | undefined;
  /** The cluster status that the current connection last reported. */
  #cluster: Cluster | undefined;
  #cancelTick: Cancel | undefined;

  constructor(options: RouterOptions, events: RouterEvents) {
    this.#options = options;
    this.#events = events;
    this.#endpoints = new EndpointList(options.endpoints, options.clock);
  }

  get current(): MemberConnection | undefined {
    return this.#current;
  }

  /** Set while there is no current connection and a member has rejected the credentials. */
  get authenticationError(): MetaError | undefined {
    if (this.#current) return undefined;
    const failures = this.#endpoints.addresses.map((address) => this.#endpoints.getLastError(address));
    return failures.find((failure) => failure?.code === "UNAUTHENTICATED");
  }

  /** Describes the problem at each address. Returns "" if the current connection is healthy. */
  describeProblems(): string {
    if (this.#current?.isHealthy) return "";
    const problems = this.#endpoints.addresses.flatMap((address) => {
      const problem =
        this.#endpoints.getLastError(address)?.message ?? this.#connections.get(address)?.problem;
      return problem === undefined ? [] : [`${address}: ${problem.replace(/[.\s]+$/, "")}`];
    });
    return problems.join("; ");
  }

  start(): void {
    this.#cancelTick = this.#options.clock.setTimeout(TICK_MS, () => this.#tick());
    this.#selectConnection();
  }

  close(): void {
    this.#cancelTick?.();
    this.#cancelTick = this.#current = undefined;
    for (const connection of this.#connections.values()) this.#closeConnection(connection);
  }

  get #needsAlternative(): boolean {
    return !this.#current?.isHealthy || this.#current.isStalled;
  }

  /** `undefined` if the current connection is to the leader, or if discovery is disabled. */
  get #leaderAddress(): string | undefined {
    const cluster = this.#current?.cluster;
    if (!this.#options.discover || this.#current?.isLeader) return undefined;
    return cluster?.members.find(({ id }) => id === cluster.leaderId)?.address;
  }

  #tick(): void {
    for (const connection of this.#connections.values()) {
      connection.tick();
      const isNeeded =
        connection === this.#current ||
        connection.stickyRequestCount > 0 ||
        connection.address === this.#leaderAddress ||
        this.#needsAlternative;
      connection.idleTicks = isNeeded ? 0 : connection.idleTicks + 1;
      if (connection.isTimedOut)
        this.#failConnection(connection, new MetaError("UNAVAILABLE", "the member does not respond"));
      else if (connection.idleTicks > IDLE_TIMEOUT_TICKS) this.#closeAndReroute(connection);
    }
    if (this.#cancelTick) this.start();
  }

  #selectConnection(): void {
    if (!this.#cancelTick) return;
    const previous = this.#current;
    let best = previous && this.#isUsable(previous) ? previous : undefined;
    for (const connection of this.#connections.values()) {
      if (this.#isUsable(connection) && (!best || connection.isBetterThan(best))) best = connection;
    }
    this.#current = best;
    if (best?.cluster && best.cluster !== this.#cluster) this.#updateCluster(best.cluster);
    if (best !== previous) this.#events.onReroute();
    this.#dialAsNeeded();
  }

  #isUsable({ cluster }: MemberConnection): boolean {
    if (!cluster?.clusterId) return false;
    if (!this.#cluster) return true;
    if (cluster.clusterId === this.#cluster.clusterId) return cluster.epoch >= this.#cluster.epoch;
    // Accept another cluster id only if every address has failed or reports a different id, as after a restore.
    return this.#endpoints.addresses.every((address) => {
      const reportedCluster = this.#connections.get(address)?.cluster;
      return reportedCluster
        ? reportedCluster.clusterId !== this.#cluster?.clusterId
        : this.#endpoints.getLastError(address);
    });
  }

  #updateCluster(cluster: Cluster): void {
    const previous = this.#cluster;
    this.#cluster = cluster;
    if (this.#options.discover)
      this.#endpoints.setDiscoveredAddresses(cluster.members.map(({ address }) => address));
    if (previous && (previous.clusterId !== cluster.clusterId || previous.epoch !== cluster.epoch)) {
      this.#events.onClusterReset();
    }
  }

  #dialAsNeeded(): void {
    if (!this.#cancelTick) return;
    const isDialable = (address: string) =>
      !this.#connections.has(address) && this.#endpoints.canDial(address);
    const leaderAddress = this.#leaderAddress;
    if (leaderAddress !== undefined && isDialable(leaderAddress)) this.#dial(leaderAddress);
    if (!this.#needsAlternative || this.#connections.values().some((other) => other.isRecentlyDialed)) return;
    const nextAddress = this.#endpoints.addresses.find(isDialable);
    if (nextAddress !== undefined) this.#dial(nextAddress);
  }

  #dial(address: string): void {
    const link = this.#options.dial(address, {
      onMessage: (message) => this.#receive(connection, message),
      onClose: (error) => this.#failConnection(connection, error),
    });
    const connection: MemberConnection = new MemberConnection(address, link);
    this.#connections.set(address, connection);
  }

  #receive(connection: MemberConnection, { cluster, responses }: ServerMessage): void {
    connection.recordMessage();
    for (const response of responses) this.#events.onResponse(response);
    if (!cluster || connection.isClosed) return;
    const isOtherCluster =
      this.#cluster && cluster.clusterId && cluster.clusterId !== this.#cluster.clusterId;
    if (isOtherCluster && !this.#endpoints.isConfigured(connection.address)) {
      // A discovered address such as `localhost` may reach an unrelated cluster on the client's host.
      return this.#failConnection(
        connection,
        new MetaError("WRONG_CLUSTER", "the member belongs to another cluster"),
      );
    }
    connection.cluster = cluster;
    this.#endpoints.recordSuccess(connection.address);
    this.#selectConnection();
  }

  #failConnection(connection: MemberConnection, error: MetaError): void {
    this.#endpoints.recordFailure(connection.address, error);
    this.#closeAndReroute(connection);
  }

  #closeAndReroute(connection: MemberConnection): void {
    this.#closeConnection(connection);
    if (connection === this.#current) this.#current = undefined;
    this.#selectConnection();
    this.#events.onReroute();
  }

  #closeConnection(connection: MemberConnection): void {
    connection.isClosed = true;
    connection.link.close();
    this.#connections.delete(connection.address);
  }
}
