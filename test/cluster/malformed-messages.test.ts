// No mutated field contains an address, so the members dial only each other.
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { connect } from "node:net";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { status } from "@grpc/grpc-js";
import * as fc from "fast-check";
import pLimit from "p-limit";
import { expect, test } from "vitest";
import { parseAddress } from "../../src/common/address.ts";
import { decodeRequest } from "../../src/node/cluster/peer-calls.ts";
import { loadService } from "../../src/grpc/proto-files.ts";
import { Dialer } from "../../src/peer/dialer.ts";
import { decodeFrame, encodeFrame, PEER_SERVICE } from "../../src/peer/frames.ts";
import { toWire } from "../../src/peer/message-codec.ts";
import { PeerSecurity } from "../../src/peer/peer-security.ts";
import { resolveHost } from "../../src/peer/connect.ts";
import { decodeWriteRequest } from "../../src/protocol/codec/decode-commands.ts";
import { encodeWriteRequest, encodeWriteBatch } from "../../src/protocol/codec/encode-commands.ts";
import { loadPipeline } from "../../src/pipeline/messages.ts";
import { FOUR_LETTER_REQUESTS } from "../admin-api/four-letter-samples.ts";
import { createAppend, createHeartbeat, NO_CREDENTIALS } from "../peer/fixture.ts";
import { writeRequestArbitrary } from "../protocol/arbitraries.ts";
import { READS, UPSERTS } from "../protocol/databend-samples.ts";
import { sendFourLetterWord } from "../support/admin-http.ts";
import { type NodeProcess, startCluster, waitUntil } from "../support/cluster.ts";
import { connectDatabend, definitions, METHODS, put } from "../support/databend-client.ts";
import { getDistinctDigests } from "../support/faults/digests.ts";
import {
  mutatedBytes,
  mutatedJsonText,
  getFuzzParameters,
  PROGRAMMING_ERROR_PATTERN,
} from "../support/mutations.ts";
import { dialHttp2, encodeGrpcFrame, openCall } from "../support/raw-call.ts";

/** How long a call that was accepted, or a request that is still incomplete, is left open. */
const LINGER_MS = 100;

const oneOf = (...values) => fc.constantFrom(...values);
const oftenMutated = (arbitrary) => fc.oneof({ weight: 4, arbitrary: mutatedBytes(arbitrary) }, arbitrary);

async function sendSamples<Input>(
  inputs: fc.Arbitrary<Input>,
  count: number,
  send: (input: Input, index: number) => unknown,
) {
  const limit = pLimit(32);
  const samples = await fc.sample(inputs, getFuzzParameters(count));
  return Promise.all(samples.map((input, index) => limit(() => send(input, index))));
}

function doesThrow(action: () => unknown): boolean {
  try {
    action();
    return false;
  } catch {
    return true;
  }
}

const operations = [
  put("a", "1", { ttl_ms: 50n }),
  { fetch_increase_u64: { key: "n", delta: 1n } },
  { put_sequential: { prefix: "q/", sequence_key: "n", expires_at_ms: 2n } },
  { delete_by_prefix: { prefix: "q/" } },
];
const conditions = [{ key: "a", expected: 2, seq: 0n }];
const branches = [{ predicate: { conditions, sub_expressions: [{ operator: 1, conditions }] }, operations }];
const mutatedJsonRequests = (samples) => mutatedJsonText(oneOf(...samples)).map((data) => ({ data }));

/** A method that is not listed takes an empty request. */
const DATABEND_REQUESTS = {
  Handshake: oneOf({ payload: definitions["meta.BasicAuth"].serialize({ username: "root" }) }),
  KvApi: mutatedJsonRequests(UPSERTS),
  KvReadV1: mutatedJsonRequests(READS),
  KvList: oneOf({ prefix: "q/", limit: 2n }),
  KvGetMany: oneOf({ key: "a" }),
  Transaction: oneOf({ condition: conditions, if_then: operations }, { operations: branches }),
  KvTransaction: oneOf({ branches }),
  Watch: oneOf({ key: "a", key_end: "z", filter_type: 1, initial_flush: true }),
  ExportV1: oneOf({ chunk_size: 2n }),
  SnapshotKeysLayout: oneOf({ depth: 1 }),
};

const CHANGE = { weights: [{ id: 99, weight: 2 }], remove: [98], version: 0, dryRun: true };
const position = { clusterId: "c", epoch: 0, index: 1 };
const PIPELINE_REQUESTS = fc.oneof(
  oftenMutated(writeRequestArbitrary.map(encodeWriteBatch)).map((write) => ({ write })),
  oneOf(
    { get: { keys: ["a", ""] } },
    { list: { prefix: "q", startAfter: "q/", limit: 3, unchangedSince: position } },
    { watch: { prefix: "a", exact: true, after: position } },
    { watch: { initial: true } },
    { awaitGrant: { key: "a", ticket: 1 } },
    { watchHolders: "a" },
    { watchMembership: {} },
    { reconfigure: JSON.stringify(CHANGE) },
    { cancel: {} },
  ),
);

/** Uses a new connection, because HTTP/2 closes a connection that cancels too many calls. */
async function attemptCall(address: string, path: string, body: Buffer, headers = {}) {
  const session = await dialHttp2(address);
  const { stream, result } = openCall(session, path, headers);
  await Promise.race([once(stream.end(body), "response"), result]);
  const outcome = await Promise.race([result, sleep(LINGER_MS)]);
  session.destroy();
  expect(outcome?.details ?? "", path).not.toMatch(PROGRAMMING_ERROR_PATTERN);
  return outcome;
}

/** Usually a mutated message in a valid gRPC frame, and sometimes a mutated frame. */
const mutatedBodies = (messages: fc.Arbitrary<Buffer>) =>
  fc.oneof(
    { weight: 5, arbitrary: oftenMutated(messages).map((message) => encodeGrpcFrame(message)) },
    mutatedBytes(messages.map((message) => encodeGrpcFrame(message))),
  );

async function fuzzClientPort(node: NodeProcess) {
  const token = (await connectDatabend(node)).metadata.toHttp2Headers();
  const send = (path, messages, count) =>
    sendSamples(mutatedBodies(messages), count, async (body) => {
      const outcome = await attemptCall(node.grpcAddress, path, body, token);
      if (outcome?.code === status.UNKNOWN)
        expect(outcome.errorCode, `${path}: ${outcome.details}`).toBeDefined();
    });
  for (const [name, { path, requestSerialize }] of Object.entries(METHODS)) {
    await send(path, (DATABEND_REQUESTS[name] ?? oneOf({})).map(requestSerialize), 30);
  }
  const { path, requestSerialize } = loadPipeline().Connect;
  const messages = fc
    .array(PIPELINE_REQUESTS, { minLength: 1, maxLength: 3 })
    .map((kinds) => requestSerialize({ requests: kinds.map((kind, id) => ({ id, credit: 999, ...kind })) }));
  await send(path, messages, 200);
  await send("/raftmeta.v1.Backup/Take", oneOf(Buffer.of(8, 1)), 20);
  await send("/grpc.health.v1.Health/Check", oneOf(Buffer.from("\n\x08liveness")), 20);
}

async function sendRawBytes(address: string, bytes: Buffer): Promise<string> {
  const socket = connect(parseAddress(address)).on("error", () => undefined);
  await new Promise((resolve) => socket.write(bytes, resolve));
  const response = await Promise.race([
    new Promise((resolve) => socket.once("data", resolve)),
    sleep(LINGER_MS, ""),
  ]);
  socket.destroy();
  return String(response);
}

async function fuzzAdminPort({ adminAddress }: NodeProcess) {
  const encodeRequest = (line, body = "") =>
    Buffer.from(
      `${line} HTTP/1.1\r\nHost: localhost\r\nContent-Length: ${Buffer.byteLength(body)}\r\n\r\n${body}`,
    );
  const lines = oneOf(
    "PUT /v1/kv/a%2Fb?if_seq=0&ttl_ms=50&lease=1",
    "PUT /v1/kv?key=a&expires_at_ms=2000000000000",
    "DELETE /v1/kv/a?if_seq=3",
    "GET /v1/kv/a?stale=true",
    "GET /v1/keys?prefix=q/&limit=2",
    "GET /v1/leases?stale=1",
    "GET /v1/node/activity?after=1",
    "GET /v1/features/set?feature=dummy&enable=true",
    "GET /v1/ctrl/trigger_transfer_leader?to=99",
    "PUT /v1/ctrl/log_level?level=info",
    "GET /commands/stmk?traceMask=0x20",
    "GET /console/main.js",
  );
  const requests = fc.oneof(
    mutatedBytes(lines.map((line) => encodeRequest(line, "value"))),
    mutatedBytes(lines.map((line) => Buffer.from(line))).map((line) =>
      encodeRequest(line.toString("latin1")),
    ),
    mutatedJsonText(oneOf(CHANGE)).map((body) => encodeRequest("POST /v1/cluster/reconfig", body)),
    mutatedJsonText(oneOf({ keep: [99], dryRun: true })).map((body) =>
      encodeRequest("POST /v1/cluster/recover", body),
    ),
  );
  await sendSamples(requests, 400, async (bytes) => {
    const response = await sendRawBytes(adminAddress, bytes);
    expect(response, bytes.toString()).not.toMatch(/^HTTP\/1.1 500/);
    if (!response.startsWith("HTTP/1.1 200")) expect(response).not.toMatch(PROGRAMMING_ERROR_PATTERN);
  });
}

function readIdentity({ dataDirectory }: NodeProcess) {
  return JSON.parse(readFileSync(join(dataDirectory, "v1/identity"), "utf8").split("\n")[0]).identity;
}

/**
 * Raft trusts a member's well-formed messages, so the mutated messages carry another cluster's id. Only undecodable
 * write requests carry this cluster's id.
 */
async function fuzzRaftPort(leader: NodeProcess, follower: NodeProcess) {
  const greeting = encodeFrame({ greeting: { nonce: Buffer.alloc(32) } });
  for (const { path } of Object.values(loadService("raftmeta/v1/peer.proto", PEER_SERVICE))) {
    await sendSamples(mutatedBodies(oneOf(greeting)), 10, (body) =>
      attemptCall(leader.raftAddress, path, body),
    );
  }

  const dialer = new Dialer(new PeerSecurity(NO_CREDENTIALS, undefined), resolveHost);
  const sendAfterHandshake = async (method, ...frames: Buffer[]) => {
    const { stream, close } = await dialer.open(leader.raftAddress, method, new AbortController().signal);
    for (const bytes of frames) stream.writeBytes(bytes);
    const response = await Promise.race([stream.readBytes().catch(String), sleep(LINGER_MS)]);
    close();
    expect(String(response)).not.toMatch(PROGRAMMING_ERROR_PATTERN);
  };
  const [from, to] = [readIdentity(follower), readIdentity(leader)];
  const route = { clusterId: to.clusterId, epoch: 0, from, fromAddress: follower.raftAddress, to };
  const encodeMessageFrame = (message, sender?) => encodeFrame({ messages: [toWire(message, sender)] });

  const otherClusterFrame = encodeMessageFrame(createHeartbeat(1), { ...route, clusterId: "another" });
  const frames = mutatedBytes(
    oneOf(encodeMessageFrame(createHeartbeat(1)), encodeMessageFrame(createAppend(2, Buffer.of(1)))),
  ).filter(
    (bytes) =>
      doesThrow(() => decodeFrame(bytes)) || decodeFrame(bytes).messages.every((message) => !message.route),
  );
  await sendSamples(frames, 40, (bytes) => sendAfterHandshake("Deliver", otherClusterFrame, bytes));
  await sendSamples(frames, 10, (bytes) => sendAfterHandshake("PullSnapshot", bytes));

  const calls = mutatedJsonText(
    oneOf(
      { kind: "leave", id: 99 },
      { kind: "reconfigure", change: CHANGE },
      { kind: "recover", keep: [99], by: "" },
    ),
  ).filter((text) => doesThrow(() => decodeRequest(JSON.parse(text))));
  await sendSamples(calls, 30, (json) => sendAfterHandshake("Call", encodeFrame({ json })));

  const { current_term: term, last_log_index: indexBefore } = await leader.getStatus();
  const undecodableRequests = mutatedBytes(writeRequestArbitrary.map(encodeWriteRequest)).filter((bytes) =>
    doesThrow(() => decodeWriteRequest(bytes)),
  );
  const submissions = await fc.sample(undecodableRequests, getFuzzParameters(100));
  const forward = { kind: "forward", term, bootId: "test", number: 1, settledBelow: 1, submissions };
  await waitUntil("the writes to be logged as errors", async () => {
    await sendAfterHandshake(
      "Deliver",
      encodeMessageFrame({ ...forward, term: (await leader.getStatus()).current_term }, route),
    );
    return (await leader.getStatus()).last_log_index > indexBefore;
  });
}

test(`after malformed messages to every port, the members accept writes and replay to one digest (seed ${getFuzzParameters(0).seed})`, async () => {
  const cluster = await startCluster(3, (node) => ({
    four_letter: { address: node.fourLetterAddress, whitelist: ["*"] },
    raft_config: { heartbeat_interval: 300 },
  }));
  const [leader, [follower]] = [await cluster.waitForLeader(), await cluster.getFollowers()];

  await fuzzRaftPort(leader, follower);
  await fuzzClientPort(follower);
  await fuzzAdminPort(leader);
  await sendSamples(mutatedBytes(FOUR_LETTER_REQUESTS), 100, async (line) =>
    expect(await sendFourLetterWord(leader.fourLetterAddress, line)).not.toMatch(PROGRAMMING_ERROR_PATTERN),
  );
  const mutatedPrefaces = mutatedBytes(
    oneOf(Buffer.from("PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0")),
  );
  await sendSamples(mutatedPrefaces, 60, (bytes, index) =>
    sendRawBytes(index % 2 ? leader.grpcAddress : leader.raftAddress, bytes),
  );

  expect(cluster.activeNodes).toHaveLength(3);
  for (const node of cluster.nodes) await node.put(`after/${node.id}`, "kept");
  expect(await getDistinctDigests(cluster.nodes)).toHaveLength(1);
  await cluster.killAll();
  for (const node of cluster.nodes) node.start();
  await cluster.waitUntilReady();
  for (const node of cluster.nodes) expect(await node.read("after/3")).toBe("kept");
  expect(await getDistinctDigests(cluster.nodes)).toHaveLength(1);
});
