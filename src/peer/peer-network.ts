import { setMaxListeners } from "node:events";
import type { Logger } from "../common/logger.ts";
import type { Snapshot } from "../node/interfaces/disk.ts";
import type { Network, PeerHandler, PeerMessage, MessageHeader } from "../node/interfaces/network.ts";
import { PeerRpcClient } from "./peer-rpc-client.ts";
import { Dialer } from "./dialer.ts";
import { PeerLink, type PeerLinkContext } from "./peer-link.ts";
import type { PeerSecurity } from "./peer-security.ts";
import { resolveHost, type Resolver } from "./connect.ts";
import { ResponseStreams } from "./response-streams.ts";
import { receiveSnapshot, type SnapshotDecoder } from "./snapshot-transfer.ts";
import { PeerTraffic } from "../metrics/peer-traffic.ts";

/** A stream that is unused for one whole period is closed. */
export const IDLE_PERIOD_MS = 30_000;

export interface PeerNetworkOptions {
  readonly security: PeerSecurity;
  readonly decodeSnapshot: SnapshotDecoder;
  readonly logger: Logger;
  readonly resolve?: Resolver;
}

/** The client side of the Raft port. `call` also works without an attached handler. */
export class PeerNetwork implements Network {
  readonly traffic = new PeerTraffic();
  readonly responseStreams = new ResponseStreams(this.traffic);
  readonly #links = new Map<string, PeerLink>();
  readonly #context: PeerLinkContext;
  readonly #rpcClient: PeerRpcClient;
  readonly #decodeSnapshot: SnapshotDecoder;
  readonly #closeController = new AbortController();
  readonly #idleTimer = setInterval(() => this.#closeUnusedStreams(), IDLE_PERIOD_MS).unref();
  readonly #unsubscribeFromSecurity: () => void;
  #handler: PeerHandler | undefined;

  constructor({ security, decodeSnapshot, logger, resolve = resolveHost }: PeerNetworkOptions) {
    this.#decodeSnapshot = decodeSnapshot;
    this.#context = {
      dialer: new Dialer(security, resolve),
      traffic: this.traffic,
      logger,
      onResponse: (route, message) => this.#handler?.receive(route, message),
      onConnectionRefused: (address) => this.#handler?.onConnectionRefused(address),
    };
    this.#rpcClient = new PeerRpcClient(this.#context.dialer, this.#closeController.signal);
    this.#unsubscribeFromSecurity = security.onChange(() => {
      for (const link of this.#links.values()) link.reconnect();
      this.#rpcClient.closeIdleStreams();
    });
    // Every call in flight adds a listener to this signal.
    setMaxListeners(0, this.#closeController.signal);
  }

  /** Sets the handler that receives responses and is notified of refused connections. */
  attach(handler: PeerHandler | undefined): void {
    this.#handler = handler;
  }

  send(address: string, route: MessageHeader, message: PeerMessage): void {
    let link = this.#links.get(address);
    if (!link) {
      if (this.#closeController.signal.aborted) return;
      link = new PeerLink(address, route.to.id, this.#context);
      this.#links.set(address, link);
    }
    // The link stays open in both cases, because a follower detects a leader crash when that connection closes.
    if (this.responseStreams.trySend(address, route, message)) link.markUsed();
    else link.send(route, message);
  }

  call(address: string, request: unknown, timeoutMs: number): Promise<unknown> {
    return this.#rpcClient.call(address, request, timeoutMs);
  }

  async pullSnapshot(address: string, route: MessageHeader, reachingIndex: number): Promise<Snapshot> {
    const { signal } = this.#closeController;
    const connection = await this.#context.dialer.open(address, "PullSnapshot", signal);
    connection.stream.write({ snapshotRequest: { route, reachingIndex } });
    const counters = this.traffic.getInbound(address);
    const endTransfer = counters.snapshots.begin();
    return receiveSnapshot({
      address,
      connection,
      signal,
      decode: this.#decodeSnapshot,
      onBytes: (byteCount) => (counters.receivedBytes += byteCount),
      onEnd: (succeeded) => {
        const seconds = endTransfer(succeeded);
        if (succeeded) this.traffic.observer?.onSnapshotReceived(address, seconds);
      },
    });
  }

  /** Drops unsent messages, and fails the calls and snapshot transfers in progress. */
  close(): void {
    this.#closeController.abort(new Error("this node is stopping"));
    clearInterval(this.#idleTimer);
    this.#unsubscribeFromSecurity();
    for (const link of this.#links.values()) link.close();
    this.#links.clear();
    this.#rpcClient.closeIdleStreams();
  }

  #closeUnusedStreams(): void {
    this.#rpcClient.closeStaleStreams();
    for (const [address, link] of this.#links) {
      if (link.checkAndClearUsed()) continue;
      link.close();
      this.#links.delete(address);
    }
  }
}
