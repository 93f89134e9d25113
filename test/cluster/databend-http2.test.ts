// Compatibility with Databend's HTTP/2 client, which resets many streams and closes a connection that sends many small
// DATA frames.
import { once } from "node:events";
import { type AddressInfo, connect, createServer } from "node:net";
import { status } from "@grpc/grpc-js";
import { expect, onTestFinished, test } from "vitest";
import { parseAddress } from "../../src/common/address.ts";
import { TOKEN_HEADER } from "../../src/databend/version.ts";
import { parseMetricSamples } from "../support/admin-http.ts";
import { times } from "../support/client.ts";
import { startCluster, waitUntil } from "../support/cluster.ts";
import {
  connectDatabend,
  dialDatabend,
  METHODS,
  put,
  createReadRequest,
} from "../support/databend-client.ts";
import { dialHttp2, encodeGrpcFrame, openCall } from "../support/raw-call.ts";

const FRAME_HEADER_BYTES = 9;
const DATA_FRAME = 0;
const GET_REQUEST = createReadRequest({ GetKV: { key: "k" } });

/** Starts a TCP proxy to `address` that records the length of each DATA frame from the server. */
async function startFrameRecorder(address: string) {
  const dataFrameLengths: number[] = [];
  const server = createServer((client) => {
    const upstream = connect(parseAddress(address)).on("error", () => undefined);
    let unparsed = Buffer.alloc(0);
    client
      .on("error", () => undefined)
      .pipe(upstream)
      .pipe(client);
    upstream.on("data", (chunk) => {
      unparsed = Buffer.concat([unparsed, chunk]);
      while (
        unparsed.length >= FRAME_HEADER_BYTES &&
        unparsed.length >= FRAME_HEADER_BYTES + unparsed.readUIntBE(0, 3)
      ) {
        const length = unparsed.readUIntBE(0, 3);
        if (unparsed[3] === DATA_FRAME) dataFrameLengths.push(length);
        unparsed = unparsed.subarray(FRAME_HEADER_BYTES + length);
      }
    });
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => void server.close());
  return { grpcAddress: `127.0.0.1:${(server.address() as AddressInfo).port}`, dataFrameLengths };
}

test("a client that resets thousands of streams keeps its connection", async () => {
  const [node] = (await startCluster(1)).nodes;
  const headers = {
    [TOKEN_HEADER]: (await connectDatabend(node)).metadata.get(TOKEN_HEADER)[0].toString("base64"),
  };
  const session = await dialHttp2(node.grpcAddress);
  const goawayCodes = [];
  session.on("goaway", (code) => goawayCodes.push(code));

  for (let count = 0; count < 3000 && goawayCodes.length === 0; count++) {
    const abortController = new AbortController();
    const { stream } = openCall(session, METHODS.KvGetMany.path, headers, abortController.signal);
    await once(stream, "response");
    abortController.abort();
  }

  expect(goawayCodes).toEqual([]);
  const { stream, result } = openCall(session, METHODS.KvReadV1.path, headers);
  stream.end(encodeGrpcFrame(METHODS.KvReadV1.requestSerialize(GET_REQUEST)));
  expect((await result).code).toBe(status.OK);
});

test("no response and no single watch event is sent in a DATA frame under 256 bytes", async () => {
  const recorder = await startFrameRecorder((await startCluster(1)).node(1).grpcAddress);
  const meta = await connectDatabend(recorder);
  const watch = await meta.watchDirectory("d", { initial_flush: true });

  await Promise.all(
    times(400, (index) => (index % 2 === 0 ? meta.get("absent") : meta.runOperations(put("k", "")))),
  );
  for (let count = 0; count < 20; count++) await meta.runOperations(put("d/k", `${count}`));
  const getManyCall = meta.start("KvGetMany", { key: "d/k" });
  getManyCall.call.end();
  expect((await getManyCall.readAll())[0].value.data.toString()).toBe("19");
  expect(await meta.list("d/")).toHaveLength(1);
  await waitUntil("the events", () => watch.items.length === 21);

  expect(recorder.dataFrameLengths.length).toBeGreaterThan(440);
  expect(Math.min(...recorder.dataFrameLengths)).toBeGreaterThanOrEqual(256);
});

test("metrics count and time each RPC by method and status", async () => {
  const [node] = (await startCluster(1)).nodes;
  const meta = await connectDatabend(node);
  await Promise.all(times(3, () => meta.get("k")));
  await meta.start("KvReadV1", { data: "not JSON" }).completed;
  await dialDatabend(node).start("Transaction").completed;
  const session = await dialHttp2(node.grpcAddress);
  for (const path of ["/grpc.health.v1.Health/Check", '/made"up/Method']) {
    const { stream } = openCall(session, path);
    await once(stream.end(encodeGrpcFrame(Buffer.of())), "close");
  }
  (await meta.watchDirectory("d")).call.cancel();

  const getCallsSampleName = (method, code) =>
    `metasrv_meta_network_grpc_calls_total{method="${method}",status="${code}"}`;
  const samples = await waitUntil("the cancelled watch", async () => {
    const scrapedSamples = parseMetricSamples((await node.get("/v1/metrics")).body);
    return getCallsSampleName("meta.MetaService/Watch", "CANCELLED") in scrapedSamples && scrapedSamples;
  });
  expect(
    Object.fromEntries(Object.entries(samples).filter(([name]) => name.includes("grpc_calls_total"))),
  ).toEqual({
    [getCallsSampleName("meta.MetaService/Handshake", "OK")]: 1,
    [getCallsSampleName("meta.MetaService/KvReadV1", "OK")]: 3,
    [getCallsSampleName("meta.MetaService/KvReadV1", "INVALID_ARGUMENT")]: 1,
    [getCallsSampleName("meta.MetaService/Transaction", "UNAUTHENTICATED")]: 1,
    [getCallsSampleName("meta.MetaService/Watch", "CANCELLED")]: 1,
    [getCallsSampleName("grpc.health.v1.Health/Check", "OK")]: 1,
    [getCallsSampleName("unknown", "UNIMPLEMENTED")]: 1,
  });
  expect(
    samples['metasrv_meta_network_grpc_call_seconds_sum{method="meta.MetaService/KvReadV1",status="OK"}'],
  ).toBeGreaterThan(0);
});

test("leader hints and the member list use the Raft host if no other is advertised", async () => {
  const cluster = await startCluster(2, {
    raft_config: { raft_advertise_host: "localhost", heartbeat_interval: 500 },
  });
  const toEndpoint = (node) => `localhost:${node.grpcPort}`;
  const meta = await connectDatabend((await cluster.getFollowers())[0]);

  const { headers } = await meta.start("KvGetMany").waitForHeaders();

  expect(headers.get("x-databend-meta-leader-grpc-endpoint")).toEqual([
    toEndpoint(await cluster.waitForLeader()),
  ]);
  expect(await meta.call("MemberList")).toEqual({ data: cluster.nodes.map(toEndpoint) });
});
