import { expect, onTestFinished, vi } from "vitest";
import { systemClock } from "../../src/common/clock.ts";
import { ClientCore } from "../../src/client/client-core.ts";
import { MetaClient } from "../../src/client/meta-client.ts";
import { MetaError } from "../../src/common/errors.ts";
import { decodeWriteBatch } from "../../src/protocol/codec/decode-commands.ts";
import { encodeResults } from "../../src/protocol/codec/result-codec.ts";
import { TestStateMachine } from "../kv/harness.ts";

export const advanceTime = (durationMs: number) => vi.advanceTimersByTimeAsync(durationMs);

/** The network's handling of one write: the request and reply latencies, and what is lost in a disconnection. */
export interface ScriptedOutcome {
  readonly requestMs?: number;
  readonly replyMs?: number;
  readonly lose?: "request" | "reply" | "connection";
}

/** The real client and the real state machine, in simulated time, with a network that the test scripts. */
export class ScriptedCluster {
  scriptOutcome: (commands) => ScriptedOutcome = () => ({});
  /** Requests other than writes. The test responds to them with `respond`. */
  readonly requests = [];
  /** Every change that was applied, in order. */
  readonly changes = [];
  machine: TestStateMachine;
  clusterId = "first";
  #link;
  #applyQueue = Promise.resolve();

  private constructor(machine: TestStateMachine) {
    this.machine = machine;
  }

  static async start() {
    vi.useFakeTimers();
    onTestFinished(() => void vi.useRealTimers());
    const cluster = new ScriptedCluster(await TestStateMachine.open());
    const dial = (_address, events) => cluster.#accept(events);
    const core = new ClientCore({
      endpoints: ["a:1"],
      discover: true,
      timeoutMs: 10_000,
      // The client must never read the wall clock, because that clock may be wrong.
      clock: { ...systemClock, wallMs: () => expect.unreachable("the client read the wall clock") },
      dial,
    });
    await Promise.all([core.connect(), advanceTime(10)]);
    return { cluster, meta: new MetaClient(core) };
  }

  disconnect() {
    this.#link.fail();
  }

  respond({ id }, body) {
    this.#link.deliver({ cluster: null, responses: [{ ids: [id], ...body }] });
  }

  #accept(events) {
    let isOpen = true;
    const link = {
      deliver: (message) => isOpen && events.onMessage(message),
      fail: () => isOpen && events.onClose(new MetaError("UNAVAILABLE", "the connection broke")),
      close() {
        isOpen = false;
        clearInterval(keepaliveTimer);
      },
      send: (request) => {
        if (request.kind === "write") this.#write(link, request);
        else this.requests.push(request);
      },
    };
    const keepaliveTimer = setInterval(() => link.deliver({ cluster: null, responses: [] }), 1000);
    const cluster = { clusterId: this.clusterId, epoch: 0, term: 1, memberId: 1, leaderId: 1 };
    setTimeout(link.deliver, 1, {
      cluster: { ...cluster, notReady: "", stopping: false, members: [] },
      responses: [],
    });
    return (this.#link = link);
  }

  #write(link, { id, write }) {
    const { commands, retry } = decodeWriteBatch(write);
    const { requestMs = 1, replyMs = 1, lose } = this.scriptOutcome(commands);
    const apply = async () => {
      const results = await this.machine.applyBatch([...commands], retry);
      this.changes.push(...this.machine.changes);
      const [first] = results;
      const body = ["UNAVAILABLE", "SESSION_EXPIRED", "OUTCOME_UNKNOWN"].includes(first.code)
        ? { kind: "error", error: first }
        : { kind: "results", results: encodeResults(results) };
      if (lose === "reply") link.fail();
      else setTimeout(link.deliver, replyMs, { cluster: null, responses: [{ ids: [id], ...body }] });
    };
    if (lose === "request" || lose === "connection") setTimeout(link.fail, 1);
    if (lose !== "request") setTimeout(() => (this.#applyQueue = this.#applyQueue.then(apply)), requestMs);
  }
}

/** Resolves to "done" or the error code. Never rejects, so a test can await it after advancing the time. */
export const getOutcome = (call: Promise<unknown>) =>
  call.then(
    () => "done",
    (error) => error.code,
  );
