// Needs `strace` and `prlimit`. A slow fsync limits the cluster's throughput, so that this machine can offer ten times
// that load.
import { Agent } from "node:http";
import { constants } from "node:http2";
import { setTimeout as sleep } from "node:timers/promises";
import { status } from "@grpc/grpc-js";
import { expect, onTestFinished, test } from "vitest";
import { encodeWriteBatch } from "../../src/protocol/codec/encode-commands.ts";
import { loadPipeline } from "../../src/pipeline/messages.ts";
import { put as putCommand } from "../offline/fixtures.ts";
import { sendHttpRequest } from "../support/admin-http.ts";
import { openClient, times } from "../support/client.ts";
import { createEmptyCluster, type NodeProcess, type ProcessCluster } from "../support/cluster.ts";
import { connectDatabend, dialDatabend, METHODS, put } from "../support/databend-client.ts";
import { getDistinctDigests } from "../support/faults/digests.ts";
import { readAnonymousMib } from "../support/processes/memory.ts";
import { dialHttp2, encodeGrpcFrame, openCall } from "../support/raw-call.ts";

const MIB = 1024 * 1024;
/** Limits all private memory that the process maps, whether resident or not. */
const MEMORY_CAP_BYTES = 1024 * MIB;
/** V8 maps this much for compiled code at the start, and touches a few MiB of it. */
const CODE_RANGE_BYTES = 512 * MIB;
const SYNC_MS = 200;
const VALUE = Buffer.alloc(128 * 1024, "value");
/** A member has two proposals of up to 1 MiB in flight, and each waits for an fsync. */
const MAX_SERVED_PER_SECOND = (2 * Math.floor(MIB / (VALUE.length + 100)) * 1000) / SYNC_MS;
const OFFERED_PER_SECOND = 10 * MAX_SERVED_PER_SECOND;
/** Longer than the write timeout of every protocol. */
const LOAD_SECONDS = 12;
const CONNECTIONS = 16;
/** Three times the default, so that other work on this machine causes no election. */
const HEARTBEAT_MS = Number(process.env.HEARTBEAT_MS ?? 300);

/** Resolves to "served", or to the error's code. */
type Write = (connection: number) => Promise<string>;

const WRITER_FACTORIES: Record<string, (node: NodeProcess, value: Buffer) => Promise<Write>> = {
  async "the pipelined service"(node, value) {
    const { path, requestSerialize, responseDeserialize } = loadPipeline().Connect;
    const write = encodeWriteBatch({ commands: [putCommand("key", value)] });
    const resolvers = [];
    const streams = times(CONNECTIONS, () =>
      dialDatabend(node)
        .channel.makeBidiStreamRequest(path, requestSerialize, responseDeserialize)
        .on("error", () => undefined)
        .on("data", ({ responses }) => {
          for (const { ids, error } of responses) resolvers[ids[0]](error?.code ?? "served");
        }),
    );
    return (connection) =>
      new Promise((resolve) =>
        streams[connection].write({ requests: [{ id: resolvers.push(resolve) - 1, write }] }),
      );
  },

  async "Databend's calls"(node, value) {
    const token = (await connectDatabend(node)).metadata.toHttp2Headers();
    const sessions = await Promise.all(times(CONNECTIONS, () => dialHttp2(node.grpcAddress)));
    const { path, requestSerialize } = METHODS.Transaction;
    const body = encodeGrpcFrame(requestSerialize({ if_then: [put("key", value)] }));
    return async (connection) => {
      const { stream, result } = openCall(sessions[connection], path, token);
      stream.end(body);
      const { code, errorCode } = await result;
      if (stream.rstCode === constants.NGHTTP2_REFUSED_STREAM) return "UNAVAILABLE";
      return code === status.OK ? "served" : (errorCode ?? `status ${code}`);
    };
  },

  async HTTP(node, body) {
    const agent = new Agent({ keepAlive: true, maxSockets: 900, maxFreeSockets: 900 });
    onTestFinished(() => agent.destroy());
    return async () => {
      const { status, headers } = await sendHttpRequest(node.adminAddress, "/v1/kv/key", {
        method: "PUT",
        body,
        agent,
      });
      return status === 200 ? "served" : String(headers["meta-error-code"]);
    };
  },
};

const SLOW_DISK_PREFIX = [
  ...["strace", "-D", "-f", "--seccomp-bpf", "-o", "/dev/null"],
  ...["--trace=fdatasync", `--inject=fdatasync:delay_enter=${SYNC_MS}ms`],
];

const createMemoryLimitPrefix = (bytes: number) => ["prlimit", `--data=${bytes + CODE_RANGE_BYTES}`];

async function startMemoryLimitedCluster(wrapper: string[] = []) {
  const cluster = createEmptyCluster({ raft_config: { heartbeat_interval: HEARTBEAT_MS } });
  const prefix = [...createMemoryLimitPrefix(MEMORY_CAP_BYTES), ...wrapper];
  for (const node of await cluster.createAll([1, 2, 3])) node.start([], { prefix });
  await cluster.waitUntilReady();
  await cluster.waitForVoters([1, 2, 3]);
  return cluster;
}

const getMemoryMib = ({ program }: NodeProcess) => Math.round(readAnonymousMib(program.pid));

/** Sends `count` writes to the leader without waiting for responses, and checks that the cluster stays healthy. */
async function overloadLeader(cluster: ProcessCluster, protocol: string, { value, count, perSecond }) {
  const leader = await cluster.waitForLeader();
  const getTerms = () =>
    Promise.all(cluster.nodes.map(async (node) => (await node.getStatus()).current_term));
  const termsBefore = await getTerms();
  const write = await WRITER_FACTORIES[protocol](leader, value);

  const outcomeCounts: Record<string, number> = {};
  let [offered, completedCount, peakMib] = [0, 0, 0];
  const startMs = performance.now();
  const getElapsedSeconds = () => (performance.now() - startMs) / 1000;
  while (completedCount < count) {
    for (; offered < Math.min(count, getElapsedSeconds() * perSecond); offered++) {
      void write(offered % CONNECTIONS).then((code) => {
        outcomeCounts[code] = (outcomeCounts[code] ?? 0) + 1;
        completedCount++;
      });
    }
    expect(leader.program.exitSignal, "the signal that terminated the leader").toBeNull();
    peakMib = Math.max(peakMib, getMemoryMib(leader));
    await sleep(10);
  }
  console.log(
    protocol,
    JSON.stringify({ offered, ...outcomeCounts, seconds: Math.round(getElapsedSeconds()), peakMib }),
  );

  const { served = 0, OVERLOADED = 0, UNAVAILABLE = 0, OUTCOME_UNKNOWN = 0 } = outcomeCounts;
  expect(served + OVERLOADED + UNAVAILABLE + OUTCOME_UNKNOWN).toBe(count);
  expect(await getTerms()).toEqual(termsBefore);
  await cluster.waitUntilReady();
  await leader.put("after", "kept");
  expect(await getDistinctDigests(cluster.nodes)).toHaveLength(1);
  return { served, rejected: OVERLOADED + UNAVAILABLE, unknown: OUTCOME_UNKNOWN };
}

test.each(Object.keys(WRITER_FACTORIES))(
  "at ten times its capacity through %s, a leader sheds writes as retryable and stays the leader",
  async (protocol) => {
    const load = { value: VALUE, count: LOAD_SECONDS * OFFERED_PER_SECOND, perSecond: OFFERED_PER_SECOND };

    const { served, rejected, unknown } = await overloadLeader(
      await startMemoryLimitedCluster(SLOW_DISK_PREFIX),
      protocol,
      load,
    );

    expect(rejected).toBeGreaterThan(served);
    expect(unknown).toBeLessThan(served / 10);
  },
);

test("a leader stays the leader during a burst of 56,000 small calls", async () => {
  const load = { value: Buffer.of(1), count: 56_000, perSecond: Infinity };

  const { served } = await overloadLeader(await startMemoryLimitedCluster(), "Databend's calls", load);

  expect(served).toBeGreaterThan(0);
});

test("a member survives 96 clients that each store a large value at once, and stay connected", async () => {
  const node = await createEmptyCluster({ raft_config: { single: true } }).create(1);
  await node.start([], { prefix: createMemoryLimitPrefix(1.5 * MEMORY_CAP_BYTES) }).waitUntilReady();
  const clients = await Promise.all(times(96, () => openClient([node.grpcAddress], { timeoutMs: 300_000 })));
  const value = Buffer.alloc(8 * MIB, "value");
  let peakMib = 0;
  const sampler = setInterval(() => (peakMib = Math.max(peakMib, getMemoryMib(node))), 10);

  const stored = await Promise.all(clients.map((client) => client.put("key", value))).finally(() =>
    clearInterval(sampler),
  );

  console.log("large values", JSON.stringify({ peakMib }));
  expect(peakMib * MIB).toBeLessThan(MEMORY_CAP_BYTES);
  expect(new Set(stored.map(({ seq }) => seq)).size).toBe(clients.length);
});
