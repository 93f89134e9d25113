import { MetaError } from "../common/errors.ts";
import { ClientLeaseManager } from "./coordination/lease.ts";
import type { CallOptions } from "./options.ts";
import { PendingCall, CallTracker } from "./requests/call-tracker.ts";
import type { RequestContext } from "./requests/request-context.ts";
import { ReadBatcher } from "./requests/read-batcher.ts";
import { WriteBatcher } from "./requests/write-batcher.ts";
import { Dispatcher } from "./routing/dispatcher.ts";
import { Router, type RouterOptions } from "./routing/router.ts";

/** How long `close` waits for pending calls, and for the cluster to release this client's leases and session. */
const CLOSE_GRACE_MS = 2000;

export interface CoreOptions extends RouterOptions {
  readonly timeoutMs: number;
}

class ConnectCall extends PendingCall {
  readonly result: PromiseWithResolvers<void> = Promise.withResolvers();

  onAborted(error: MetaError): void {
    this.result.reject(error);
  }
}

/** Wires the components of one client together. The transport and the clock are injected through `CoreOptions`. */
export class ClientCore {
  readonly context: RequestContext;
  readonly writer: WriteBatcher;
  readonly reader: ReadBatcher;
  readonly localReader: ReadBatcher;
  readonly leases: ClientLeaseManager;

  readonly #router: Router;
  readonly #connectCall = new ConnectCall();
  #closing: Promise<void> | undefined;

  constructor(options: CoreOptions) {
    const { clock, timeoutMs } = options;
    const dispatcher = new Dispatcher(clock);
    const calls = new CallTracker(clock, timeoutMs, (waitedMs) => this.#createTimeoutError(waitedMs));
    this.context = { clock, calls, dispatcher, streams: new Set() };
    this.writer = new WriteBatcher(this.context);
    this.reader = new ReadBatcher(this.context, false);
    this.localReader = new ReadBatcher(this.context, true);
    this.leases = new ClientLeaseManager(this.context, this.writer);
    this.#router = new Router(options, {
      onResponse: (response) => dispatcher.receive(response),
      onReroute: () => this.#onReroute(),
      onClusterReset: () => this.#onClusterReset(),
    });
  }

  /** Resolves once a member of a cluster has responded, even if the cluster has no leader. */
  async connect(options?: CallOptions): Promise<void> {
    try {
      this.context.calls.open(this.#connectCall, options);
      this.#router.start();
      await this.#connectCall.result.promise;
    } catch (error) {
      await this.close();
      throw error;
    }
  }

  close(): Promise<void> {
    return (this.#closing ??= this.#close());
  }

  async #close(): Promise<void> {
    const { calls, clock, dispatcher, streams } = this.context;
    const closedError = new MetaError("CANCELLED", "the client is closed.");
    calls.abortCalls(closedError, (call) => streams.has(call));
    this.leases.close(closedError);
    this.writer.endSession();
    calls.rejectNewCalls(closedError);
    if (this.#router.current) {
      const grace: PromiseWithResolvers<void> = Promise.withResolvers();
      const cancelGrace = clock.setTimeout(CLOSE_GRACE_MS, grace.resolve);
      await Promise.race([calls.waitUntilDrained(), grace.promise]);
      cancelGrace();
    }
    calls.abortCalls(closedError, () => true);
    dispatcher.close();
    this.#router.close();
  }

  #onReroute(): void {
    const { current, authenticationError } = this.#router;
    this.context.dispatcher.reroute(current);
    if (!(current ?? authenticationError) || !this.context.calls.close(this.#connectCall)) return;
    if (authenticationError) this.#connectCall.result.reject(authenticationError);
    else this.#connectCall.result.resolve();
  }

  #onClusterReset(): void {
    const cause = "the cluster was restored or recovered, which invalidated";
    this.writer.onClusterReset(new MetaError("SESSION_EXPIRED", `${cause} this client's session.`));
    this.leases.invalidateAll(new MetaError("LEASE_NOT_FOUND", `${cause} its leases and locks.`));
  }

  #createTimeoutError(waitedMs: number): MetaError {
    const detail = this.#router.describeProblems() || this.context.dispatcher.lastError?.message;
    const message = `timed out after ${waitedMs} ms${detail ? ` (${detail})` : ""}.`;
    return this.#router.authenticationError ?? new MetaError("TIMED_OUT", message);
  }
}
