import { once } from "node:events";
import { readFileSync } from "node:fs";
import { connect, createSecureServer, createServer } from "node:http2";
import { expect, onTestFinished, test, vi } from "vitest";
import { RequestStats, TRACE_BITS } from "../../src/metrics/request-stats.ts";
import { LATENCY_BOUNDS_MS, LatencyHistogram } from "../../src/metrics/request-counters.ts";
import { createCertificateAuthority } from "../support/certificates.ts";

const PUT = { kind: "write", name: "Put" } as const;
const GET = { kind: "read", name: "Get" } as const;

function createStats() {
  const logInfo = vi.fn();
  return {
    stats: new RequestStats({ info: logInfo, debug: vi.fn(), warn: vi.fn(), error: vi.fn() }),
    logInfo,
  };
}

test("each request of a batch is counted, and a reset does not affect the metrics' counters", () => {
  const { stats } = createStats();
  const connection = stats.getConnection("10.0.0.1:5");
  const startedAtMs = connection.begin(100);
  expect(stats.pendingRequestCount).toBe(100);
  connection.end(PUT, startedAtMs - 50, 100, 3);
  expect(stats).toMatchObject({ pendingRequestCount: 0, failureCounts: { write: 3 } });
  expect(stats.counters).toMatchObject({ receivedCount: 100, completedCount: 100 });
  expect(stats.counters.minMs).toBeGreaterThanOrEqual(50);

  stats.counters.reset();
  expect([stats.counters.completedCount, stats.counters.averageMs, stats.counters.maxMs]).toEqual([0, 0, 0]);
  expect(stats.latency.write.count).toBe(100);
  expect(connection.counters.completedCount).toBe(100);
});

test("a latency falls in the first bucket whose bound is not below it", () => {
  const histogram = new LatencyHistogram();
  for (const latencyMs of [0, 0.1, 0.11, 0.6, 1e9]) histogram.record(latencyMs, 2);
  expect([...histogram.buckets.slice(0, 6)]).toEqual([4, 2, 0, 0, 0, 2]);
  expect(histogram.buckets[LATENCY_BOUNDS_MS.length]).toBe(2);
});

test("only the kinds in the trace mask are logged", () => {
  const { stats, logInfo } = createStats();
  const connection = stats.getConnection("10.0.0.1:5");
  stats.traceMask = TRACE_BITS.read;
  connection.end(PUT, connection.begin());
  connection.end(GET, connection.begin());
  expect(logInfo.mock.calls.map(([fields]) => fields.request)).toEqual(["Get"]);
});

test.each(["http", "https"])(
  "%s connections are listed while open, and their bytes stay counted after they close",
  async (scheme) => {
    const { stats } = createStats();
    const files = await (await createCertificateAuthority()).issue();
    const [cert, key, ca] = [files.cert, files.key, files.ca].map((file) => readFileSync(file));
    const server = scheme === "https" ? createSecureServer({ cert, key }) : createServer();
    server.on("connection", (socket) => stats.trackSocket(socket));
    server.on("request", (request, response) => request.pipe(response));
    await once(server.listen(0, "127.0.0.1"), "listening");
    onTestFinished(() => void server.close());

    const client = connect(`${scheme}://127.0.0.1:${server.address().port}`, { ca });
    await once(client.request({ ":method": "POST" }).end(Buffer.alloc(10_000)).resume(), "end");
    expect([...stats.listConnections()]).toEqual([
      stats.getConnection(`127.0.0.1:${client.socket.localPort}`),
    ]);
    expect(stats.getByteCounts().received).toBeGreaterThan(10_000);

    client.close();
    await expect.poll(() => stats.connectionCount, { timeout: 60_000 }).toBe(0);
    expect(stats.getByteCounts().received).toBeGreaterThan(10_000);
    expect(stats.getByteCounts().sent).toBeGreaterThan(10_000);
  },
);
