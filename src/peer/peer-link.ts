import { setTimeout as sleep } from "node:timers/promises";
import { hasCode, getErrorMessage } from "../common/errors.ts";
import type { Logger } from "../common/logger.ts";
import type { PeerMessage, MessageHeader } from "../node/interfaces/network.ts";
import { raceWithAbort } from "./deadline.ts";
import { type PeerConnection, type Dialer, toStreamError } from "./dialer.ts";
import { type FrameListener, FrameSender } from "./frame-sender.ts";
import { SendQueue } from "./send-queue.ts";
import { receiveFrames } from "./receive-frames.ts";
import { isResponse } from "./response-streams.ts";
import { ConnectionRefusedError } from "./connect.ts";
import type { PeerTraffic, OutboundTraffic } from "../metrics/peer-traffic.ts";

/**
 * The delay before each consecutive reconnect; the last value repeats. The first delays are short because an exiting
 * process may accept one more connection, and failover waits for the ECONNREFUSED that follows.
 */
const RETRY_DELAYS_MS = [0, 2, 10, 25, 50, 100];
/** The delay after the peer rejected this node, which only an operator can fix. */
const REJECTED_RETRY_DELAY_MS = 1000;
/** A connection that closes sooner counts as a failed attempt, to avoid a busy loop if a peer drops every stream. */
const STABLE_AFTER_MS = 100;

export interface PeerLinkContext {
  readonly dialer: Dialer;
  readonly traffic: PeerTraffic;
  readonly logger: Logger;
  readonly onResponse: (route: MessageHeader, message: PeerMessage) => void;
  readonly onConnectionRefused: (address: string) => void;
}

/** Sends messages to one address, and reconnects until `close`. Queued messages are dropped when a connection fails. */
export class PeerLink {
  readonly #address: string;
  readonly #context: PeerLinkContext;
  readonly #closeController = new AbortController();
  #sendQueue = new SendQueue();
  #connection: PeerConnection | undefined;
  #sender: FrameSender | undefined;
  #wasUsed = true;
  #peerId: number;
  #counters: OutboundTraffic;
  #loggedFailure: string | undefined;

  constructor(address: string, peerId: number, context: PeerLinkContext) {
    this.#address = address;
    this.#context = context;
    this.#peerId = peerId;
    this.#counters = this.#bindCounters();
    void this.#runReconnectLoop();
  }

  send(route: MessageHeader, message: PeerMessage): void {
    this.#wasUsed = true;
    if (route.to.id !== this.#peerId) {
      this.#setConnected(false);
      this.#peerId = route.to.id;
      this.#counters = this.#bindCounters();
    }
    if (!this.#sendQueue.add(route, message)) this.#counters.droppedMessages++;
    this.#sender?.scheduleWrite();
  }

  /** Marks the link as used, as `send` does, so that it is not closed as idle. */
  markUsed(): void {
    this.#wasUsed = true;
  }

  /** Returns whether the link was used since the previous call, and clears that flag. */
  checkAndClearUsed(): boolean {
    const wasUsed = this.#wasUsed;
    this.#wasUsed = false;
    return wasUsed;
  }

  reconnect(): void {
    this.#connection?.close();
  }

  close(): void {
    this.#closeController.abort();
  }

  readonly #recordFrame: FrameListener = (byteCount, hasAppend) => {
    this.#counters.sentBytes += byteCount;
    const observer = hasAppend ? this.#context.traffic.observer : undefined;
    if (!observer) return undefined;
    const startedAtMs = performance.now();
    return () => observer.onAppendSent(this.#peerId, (performance.now() - startedAtMs) / 1000);
  };

  async #runReconnectLoop(): Promise<void> {
    const { signal } = this.#closeController;
    let failureCount = 0;
    let shouldReportRefused = false;
    while (!signal.aborted) {
      let delayMs: number;
      try {
        const connection = await this.#context.dialer.open(this.#address, "Deliver", signal);
        const openedAtMs = performance.now();
        shouldReportRefused = true;
        await this.#runConnection(connection);
        if (performance.now() - openedAtMs >= STABLE_AFTER_MS) failureCount = 0;
        delayMs = getRetryDelayMs(failureCount++);
      } catch (error) {
        this.#counters.connectFailures++;
        this.#logFailure(error);
        if (shouldReportRefused && (error as Error).cause instanceof ConnectionRefusedError) {
          shouldReportRefused = false;
          // Deferred until `#sendQueue` is replaced below, so that messages which the callback sends are not dropped.
          queueMicrotask(() => this.#context.onConnectionRefused(this.#address));
        }
        delayMs = hasCode(error, "UNAVAILABLE") ? getRetryDelayMs(failureCount++) : REJECTED_RETRY_DELAY_MS;
      }
      this.#counters.droppedMessages += this.#sendQueue.length;
      this.#sendQueue = new SendQueue();
      if (delayMs > 0) await sleep(delayMs, undefined, { signal }).catch(() => undefined);
    }
  }

  /** Returns when the stream has ended. */
  async #runConnection(connection: PeerConnection): Promise<void> {
    if (this.#loggedFailure) this.#context.logger.info({ address: this.#address }, "reconnected to a peer");
    this.#loggedFailure = undefined;
    this.#connection = connection;
    this.#counters.connectFailures = 0;
    this.#setConnected(true);
    this.#sender = new FrameSender(this.#sendQueue, connection.stream, this.#recordFrame);
    this.#sender.scheduleWrite();
    const { traffic, onResponse } = this.#context;
    const { signal } = this.#closeController;
    try {
      const receivePromise = receiveFrames(connection.stream, { traffic, signal }, ({ route, message }) => {
        if (connection.acceptsResponses && isResponse(message)) onResponse(route, message);
      });
      await raceWithAbort(receivePromise, signal);
    } catch (error) {
      this.#logFailure(toStreamError(this.#address, error, "UNAVAILABLE"));
    }
    this.#connection = this.#sender = undefined;
    this.#setConnected(false);
    connection.close();
  }

  #bindCounters(): OutboundTraffic {
    const counters = this.#context.traffic.getOutbound(this.#peerId);
    counters.address = this.#address;
    counters.isConnected = this.#connection !== undefined;
    return counters;
  }

  /** After a member's address has changed, only the link to the new address may update its `isConnected`. */
  #setConnected(isConnected: boolean): void {
    if (this.#counters.address === this.#address) this.#counters.isConnected = isConnected;
  }

  #logFailure(error: unknown): void {
    const reason = getErrorMessage(error);
    if (reason === this.#loggedFailure || this.#closeController.signal.aborted) return;
    this.#loggedFailure = reason;
    this.#context.logger.warn({ address: this.#address, reason }, "no connection to a peer");
  }
}

function getRetryDelayMs(failureCount: number): number {
  return RETRY_DELAYS_MS[Math.min(failureCount, RETRY_DELAYS_MS.length - 1)] ?? 0;
}
