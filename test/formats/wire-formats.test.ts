import { expect, test } from "vitest";
import { decodeReply, decodeRequest, encodeReply, encodeRequest } from "../../src/node/cluster/peer-calls.ts";
import { decodeFrame, encodeFrame } from "../../src/peer/frames.ts";
import { fromWire, toWire } from "../../src/peer/message-codec.ts";
import { PeerSecurity } from "../../src/peer/peer-security.ts";
import { loadPipeline } from "../../src/pipeline/messages.ts";
import { readGoldenFile, testBinaryFormat, testJsonFormat } from "./golden-file.ts";
import * as samples from "./samples.ts";

const { logId, membership, nodeIdentity, peerStatusReport: from } = samples;
const sampleBytes = Buffer.from([0, 255]);
const by = "operator";

const change = {
  add: [{ id: 1, endpoint: "raft:1", learner: true }],
  remove: [2],
  members: [{ id: 3, endpoint: "raft:3", learner: false }],
  voters: [4],
  learners: [5],
  weights: [{ id: 6, weight: 7 }],
  groups: [{ name: "east", ids: [8] }],
  watchdog: { mode: "shrink", paused: true },
  version: 9,
  dryRun: true,
};

testJsonFormat(
  "peer-requests",
  [
    { kind: "describe", from, to: nodeIdentity },
    { kind: "join", from, learner: true, by },
    { kind: "leave", id: 7, by },
    { kind: "reconfigure", change, by },
    { kind: "pledge", from, pledge: samples.recoveryPromise, forced: true },
    { kind: "recover", keep: [1, 7], by },
    { kind: "upgrade", by },
  ],
  { encode: (requests) => requests.map(encodeRequest), decode: (json) => json.map(decodeRequest) },
);

function testReplyFormat(kind: string, sample): void {
  testJsonFormat(`peer-reply-${kind}`, sample, {
    encode: (reply) => encodeReply(kind, reply),
    decode: (json) => decodeReply(kind, json),
  });
}

testReplyFormat("describe", from);
testReplyFormat("upgrade", { changed: true, cluster_version: 2 });
testReplyFormat("reconfigure", {
  changed: true,
  membership: {
    version: 40,
    members: [{ id: 1, role: "voter", weight: 2, group: "east", endpoint: "raft:1" }],
    failures_tolerated: 3,
  },
  warnings: ["text"],
});

test("a status report from release 0.1.0 decodes with that release's defaults", () => {
  const report = decodeReply("describe", JSON.parse(readGoldenFile("peer-reply-describe-0.1.0.json")));
  expect(report).toEqual({ ...from, release: "0.1.0", maxClusterVersion: 1, autoUpgrade: true });
});

const route = {
  clusterId: "cluster",
  epoch: 5,
  from: nodeIdentity,
  fromAddress: "raft:7",
  to: { id: 1, incarnation: "incarnation-1" },
};

testBinaryFormat(
  "peer-messages",
  [
    { kind: "vote", term: 1, pre: true, transfer: true, last: logId },
    { kind: "voteReply", term: 1, pre: true, granted: true },
    {
      kind: "append",
      term: 4,
      previous: logId,
      entries: [{ term: 3, index: 42, payload: sampleBytes, membership }],
      commit: 2,
    },
    { kind: "accepted", term: 1, index: 2, eager: true },
    { kind: "rejected", term: 1, index: 2, hint: logId },
    { kind: "heartbeat", term: 1, round: 2, commit: 3, leaseStartMs: 4 },
    { kind: "heartbeatReply", term: 1, round: 2, leaseStartMs: 3 },
    { kind: "needSnapshot", term: 1, index: 2 },
    { kind: "takeOver", term: 1 },
    {
      kind: "forward",
      term: 1,
      bootId: "boot",
      number: 3,
      settledBelow: 2,
      submissions: [Buffer.from(readGoldenFile("submission.hex"), "hex")],
    },
    { kind: "readIndex", bootId: "boot", number: 1 },
    { kind: "readIndexReply", bootId: "boot", number: 1, index: 2 },
  ].map((message) => ({ route, message })),
  {
    encode: (messages) => encodeFrame({ messages: messages.map((each) => toWire(each.message, each.route)) }),
    decode: (frame) => decodeFrame(frame).messages.map(fromWire),
  },
);

test("a frame with every other field set has the bytes of peer-frame.hex", () => {
  const frame = {
    greeting: { nonce: sampleBytes, proof: Buffer.from("proof"), acceptsResponses: true },
    fragment: { piece: sampleBytes, last: true },
    json: "{}",
    snapshotRequest: { route, reachingIndex: 2 },
    snapshotChunk: sampleBytes,
  };
  expect(encodeFrame(frame).toString("hex")).toBe(readGoldenFile("peer-frame.hex"));
});

test("both sides of the peer handshake compute the proofs of peer-proofs.hex", () => {
  const settings = { secret: "secret", acceptedSecrets: [], strict: true, allowUnauthenticated: false };
  const security = new PeerSecurity(settings);
  const challenge = { path: "/path", dialerNonce: Buffer.alloc(32, 1), listenerNonce: Buffer.alloc(32, 2) };
  const { proof } = security.createDialerProof(challenge);
  const proofs = Buffer.concat([proof, security.verifyDialer("127.0.0.1", challenge, proof)]);
  expect(proofs.toString("hex")).toBe(readGoldenFile("peer-proofs.hex"));
});

const { Connect } = loadPipeline();
const position = { clusterId: "cluster", epoch: 1, index: 2 };

test("a message with every kind of client request has the bytes of client-message.hex", () => {
  const requests = Object.entries({
    write: sampleBytes,
    get: { keys: ["a"], local: true },
    list: { prefix: "a", startAfter: "b", limit: 3, local: true, unchangedSince: position },
    watch: { prefix: "a", exact: true, after: position, initial: true },
    awaitGrant: { key: "lock", ticket: 3 },
    watchHolders: "lock",
    watchMembership: {},
    reconfigure: "{}",
    cancel: {},
  }).map(([kind, body], index) => ({ id: index + 1, credit: 100, kind, [kind]: body }));
  expect(Connect.requestSerialize({ requests }).toString("hex")).toBe(readGoldenFile("client-message.hex"));
});

test("a message with every kind of server response has the bytes of server-message.hex", () => {
  const members = [{ id: 3, address: "client:2" }];
  const cluster = {
    clusterId: "cluster",
    epoch: 1,
    term: 2,
    memberId: 3,
    leaderId: 4,
    notReady: "text",
    stopping: true,
    members,
  };
  const responses = Object.entries({
    results: sampleBytes,
    page: sampleBytes,
    started: position,
    resync: position,
    progress: 3,
    token: 4,
    holders: { holders: [{ token: 4, value: sampleBytes }] },
    json: "{}",
    error: { code: "UNAVAILABLE", message: "text" },
  }).map(([kind, body], index) => ({ ids: [index + 1], kind, [kind]: body }));
  expect(Connect.responseSerialize({ cluster, responses }).toString("hex")).toBe(
    readGoldenFile("server-message.hex"),
  );
});
