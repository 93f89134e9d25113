import { LRUCache } from "lru-cache";

/** Limits the number of per-peer metric series, which would otherwise grow with every membership change. */
export const MAX_PEERS = 256;

export class SnapshotCounts {
  inFlight = 0;
  succeeded = 0;
  failed = 0;

  /** Records the start of a transfer. The returned function records its end, and returns its duration in seconds. */
  begin(): (succeeded: boolean) => number {
    const startedAtMs = performance.now();
    this.inFlight++;
    return (succeeded) => {
      this.inFlight--;
      if (succeeded) this.succeeded++;
      else this.failed++;
      return (performance.now() - startedAtMs) / 1000;
    };
  }
}

export class OutboundTraffic {
  address = "";
  isConnected = false;
  /** Failed attempts since the last successful connection. */
  connectFailures = 0;
  sentBytes = 0;
  /** Messages dropped because the connection failed or the send queue was full. */
  droppedMessages = 0;
  readonly snapshots = new SnapshotCounts();
}

export class InboundTraffic {
  receivedBytes = 0;
  readonly snapshots = new SnapshotCounts();
}

export interface TrafficObserver {
  /** Reports how long a frame that contains appends took to be written to the socket. */
  onAppendSent(to: number, seconds: number): void;
  onSnapshotSent(to: number, seconds: number): void;
  onSnapshotReceived(from: string, seconds: number): void;
}

/** Traffic counters of the Raft port. They are cumulative, and are read when metrics are scraped. */
export class PeerTraffic {
  observer: TrafficObserver | undefined;
  readonly #outboundById = new LRUCache<number, OutboundTraffic>({
    max: MAX_PEERS,
    memoMethod: () => new OutboundTraffic(),
  });
  readonly #inboundByAddress = new LRUCache<string, InboundTraffic>({
    max: MAX_PEERS,
    memoMethod: () => new InboundTraffic(),
  });

  getOutbound(id: number): OutboundTraffic {
    return this.#outboundById.memo(id);
  }

  /** `address` is the sender's Raft address. */
  getInbound(address: string): InboundTraffic {
    return this.#inboundByAddress.memo(address);
  }

  listOutbound(): Iterable<[id: number, traffic: Readonly<OutboundTraffic>]> {
    return this.#outboundById.entries();
  }

  listInbound(): Iterable<[address: string, traffic: Readonly<InboundTraffic>]> {
    return this.#inboundByAddress.entries();
  }
}
