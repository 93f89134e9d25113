import { fetchJson, pollUntilAborted } from "./api.ts";
import type { ActivitySample, NodeView } from "./wire.ts";

const POLL_INTERVAL_MS = 1000;
const TIMEOUT_MS = 3000;
const MAX_SAMPLES = 600;

/** Polls the node's status and activity samples. Keeps the last response while the node is unreachable. */
export class NodeStatusPoller extends EventTarget {
  node: NodeView | undefined;
  samples: ActivitySample[] = [];
  lastResponseAtMs = Date.now();
  isUnreachable = false;

  /** If false, pages use stale reads of the node's local state, which need no quorum. */
  get isReady(): boolean {
    return !this.isUnreachable && this.node?.not_ready === null;
  }

  /** A node that is not ready may still accept writes: deleting keys is how a full disk is freed. */
  get canWrite(): boolean {
    return !this.isUnreachable && typeof this.node?.cluster?.leader_id === "number";
  }

  get hasUsers(): boolean {
    return this.node?.has_users ?? false;
  }

  start(): void {
    void pollUntilAborted(new AbortController().signal, POLL_INTERVAL_MS, () => this.refresh());
  }

  /** Calls `listener` immediately and after each poll, until `signal` aborts. */
  subscribe(signal: AbortSignal, listener: () => void): void {
    this.addEventListener("update", listener, { signal });
    listener();
  }

  async refresh(): Promise<void> {
    const getNewestSampleTime = () => this.samples.at(-1)?.time_ms ?? 0;
    try {
      const [node, samples] = await Promise.all([
        fetchJson<NodeView>("/v1/node", { timeoutMs: TIMEOUT_MS }),
        fetchJson<ActivitySample[]>("/v1/node/activity", {
          query: { after: getNewestSampleTime() },
          timeoutMs: TIMEOUT_MS,
        }),
      ]);
      this.node = node;
      this.samples = [
        ...this.samples,
        ...samples.filter(({ time_ms: timeMs }) => timeMs > getNewestSampleTime()),
      ].slice(-MAX_SAMPLES);
      this.lastResponseAtMs = Date.now();
      this.isUnreachable = false;
    } catch {
      this.isUnreachable = true;
    }
    this.dispatchEvent(new Event("update"));
  }
}

/** Creates a page that updates itself until `signal` aborts. */
export type PageFactory = (poller: NodeStatusPoller, signal: AbortSignal) => HTMLElement;
