import { status } from "@grpc/grpc-js";
import { loadSync } from "@grpc/proto-loader";
import descriptor from "protobufjs/ext/descriptor.js";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { type NodeProcess, ProcessCluster, waitUntil } from "../support/cluster.ts";
import {
  connectDatabend,
  DatabendClient,
  dialDatabend,
  RecordedCall,
  METHODS,
  put,
  createReadRequest,
} from "../support/databend-client.ts";

const LEADER_HINT_HEADER = "x-databend-meta-leader-grpc-endpoint";
const MAX_UINT64 = 2n ** 64n - 1n;
const [EQ, GT, GE, LT, LE, NE] = [0, 1, 2, 3, 4, 5];

// The election timeout is long, so that the leader does not change on a loaded machine.
const cluster = new ProcessCluster({
  grpc_api_advertise_host: "127.0.0.1",
  raft_config: { heartbeat_interval: 500 },
});
let leader: NodeProcess;
let follower: NodeProcess;
/** Connected to `follower`. */
let meta: DatabendClient;

beforeAll(async () => {
  await cluster.bootstrap(3);
  leader = await cluster.waitForLeader();
  [follower] = await cluster.getFollowers();
  meta = await new DatabendClient(follower.grpcAddress).logIn();
});

afterAll(() => {
  meta?.close();
  return cluster.close();
});

const toKeyValuePairs = (items) => items.map(({ key, value }) => [key, value?.data.toString()]);

describe("logging in", () => {
  test.each([0n, 1002676n, 260304000000n])(
    "a client of version %s receives the server's version",
    async (version) => {
      const [response] = await meta.handshake({ version }).readAll();
      expect(response.protocol_version).toBe(260304000000n);
    },
  );

  test("a failed handshake returns the same status as databend-meta", async () => {
    const emptyHandshake = meta.start("Handshake");
    emptyHandshake.call.end();
    const failures = [
      meta.handshake({ version: 1002675n }),
      meta.handshake({ username: "somebody" }),
      meta.start("Handshake", { payload: Buffer.of(0x12, 0x7f) }),
      emptyHandshake,
    ];
    await Promise.all(failures.map(({ completed }) => completed));
    expect(failures.map((failure) => status[failure.status.code])).toEqual([
      "INVALID_ARGUMENT",
      "UNAUTHENTICATED",
      "INTERNAL",
      "INTERNAL",
    ]);
  });

  test.each(Object.keys(METHODS).filter((name) => name !== "Handshake"))(
    "%s rejects a missing or invalid token, trailers-only",
    async (name) => {
      const anonymousClient = dialDatabend(follower);
      for (const token of [undefined, "made up"]) {
        if (token) anonymousClient.metadata.set("auth-token-bin", Buffer.from(token));
        const rpc = await anonymousClient.start(name).completed;
        expect(rpc).toMatchObject({ status: { code: status.UNAUTHENTICATED }, headers: undefined });
      }
    },
  );
});

describe("transactions", () => {
  const trueCondition = { key: "absent", expected: EQ, seq: 0n };
  const falseCondition = { key: "absent", expected: GT, seq: 0n };
  const createGet = (key) => [{ get: { key } }];
  const createBranch = (condition, key) => ({
    predicate: { conditions: [condition] },
    operations: createGet(key),
  });
  const thenAndElse = { if_then: createGet("then"), else_then: createGet("else") };

  test.each([
    [{}, true, "then", []],
    [thenAndElse, true, "then", ["then"]],
    [{ ...thenAndElse, condition: [trueCondition] }, true, "then", ["then"]],
    [{ ...thenAndElse, condition: [trueCondition, falseCondition] }, false, "else", ["else"]],
    [{ condition: [falseCondition] }, false, "else", []],
    [{ ...thenAndElse, condition: [{ key: "no target" }] }, false, "else", ["else"]],
    [
      {
        ...thenAndElse,
        operations: [
          createBranch(falseCondition, "0"),
          createBranch(trueCondition, "1"),
          createBranch(trueCondition, "2"),
        ],
      },
      true,
      "operation:1",
      ["1"],
    ],
    [{ ...thenAndElse, operations: [{ operations: createGet("0") }] }, true, "operation:0", ["0"]],
    [{ operations: [createBranch(falseCondition, "0")] }, true, "then", []],
    [
      { ...thenAndElse, operations: [createBranch(falseCondition, "0")], condition: [falseCondition] },
      false,
      "else",
      ["else"],
    ],
    [
      { operations: [{ predicate: { operator: 1, conditions: [falseCondition, trueCondition] } }] },
      true,
      "operation:0",
      [],
    ],
    [
      { operations: [{ predicate: { operator: 1, sub_expressions: [{ conditions: [falseCondition] }] } }] },
      true,
      "then",
      [],
    ],
  ])(
    "exactly one list of operations runs, and the reply names it (%#)",
    async (request, success, path, keys) => {
      const reply = await meta.call("Transaction", request);
      expect([reply.success, reply.execution_path]).toEqual([success, path]);
      expect(reply.responses.map((response) => response.get.key)).toEqual(keys);
    },
  );

  test("each comparison enum value has the same meaning as in databend-meta", async () => {
    await meta.runOperations(put("compared/1", "5"));
    const findTrueComparisons = async (target) => {
      const replies = [EQ, GT, GE, LT, LE, NE].map((expected) =>
        meta.call("Transaction", { condition: [{ key: "compared/1", expected, ...target }] }),
      );
      return (await Promise.all(replies)).flatMap(({ success }, number) => (success ? [number] : []));
    };
    expect(await findTrueComparisons({ value: Buffer.from("4") })).toEqual([GT, GE, NE]);
    expect(await findTrueComparisons({ keys_with_prefix: 1n })).toEqual([EQ, GE, LE]);
    expect(await findTrueComparisons({ seq: MAX_UINT64 })).toEqual([LT, LE, NE]);
  });

  test("every operation's response has the previous and current records", async () => {
    const [firstPut, secondPut, unmatched, notDeleted, deleted, queued, prefixDeletion] =
      await meta.runOperations(
        put("ops/é", "1", { expire_at: MAX_UINT64 }),
        put("ops/é", "", { ttl_ms: 60_000n }),
        put("ops/é", "3", { match_seq: 0n }),
        { delete: { key: "ops/é", match_seq: MAX_UINT64 } },
        { delete: { key: "ops/é" } },
        { put_sequential: { prefix: "ops/q/", sequence_key: "ops/next", value: Buffer.from("job") } },
        { delete_by_prefix: { prefix: "ops/" } },
      );
    const { seq, meta: timestamps } = firstPut.put.current;
    expect(firstPut.put).toEqual({
      key: "ops/é",
      current: {
        seq,
        data: Buffer.from("1"),
        meta: { expire_at: MAX_UINT64, proposed_at_ms: expect.any(BigInt) },
      },
    });
    const current = {
      seq: seq + 1n,
      data: Buffer.of(),
      meta: { ...timestamps, expire_at: timestamps.proposed_at_ms + 60_000n },
    };
    expect(secondPut.put).toEqual({ key: "ops/é", prev_value: firstPut.put.current, current });
    expect(unmatched.put).toEqual({ key: "ops/é", prev_value: current, current });
    expect(notDeleted.delete).toEqual({ key: "ops/é", success: false, prev_value: current });
    expect(deleted.delete).toEqual({ key: "ops/é", success: true, prev_value: current });
    expect(queued.put).toMatchObject({
      key: "ops/q/000_000_000_000_000_000_000",
      current: { seq: seq + 3n },
    });
    expect(prefixDeletion.delete_by_prefix).toEqual({ prefix: "ops/", count: 2 });
  });

  test("counters are exact over all 64 bits", async () => {
    const responses = await meta.runOperations(
      { fetch_increase_u64: { key: "counter", delta: 1n, max_value: MAX_UINT64 - 2n } },
      { fetch_increase_u64: { key: "counter", delta: -(2n ** 63n) } },
    );
    expect(responses.map((response) => response.fetch_increase_u64)).toMatchObject([
      { key: "counter", before: 0n, before_seq: 0n, after: MAX_UINT64 - 1n },
      { before: MAX_UINT64 - 1n, after: 2n ** 63n - 2n },
    ]);
  });

  test("KvTransaction returns the index of the first branch whose predicate is true, or none", async () => {
    const runBranches = (...branches) => meta.call("KvTransaction", { branches });
    expect(await runBranches(createBranch(trueCondition, "0"))).toMatchObject({
      executed_branch: 0,
      responses: [{ get: { key: "0" } }],
    });
    expect(
      await runBranches(createBranch(falseCondition, "0"), createBranch(trueCondition, "1")),
    ).toMatchObject({ executed_branch: 1 });
    expect(await runBranches(createBranch(falseCondition, "0"))).toEqual({ responses: [] });
    expect(await runBranches()).toEqual({ responses: [] });
  });

  test("KvApi returns an upsert's prev and result, which are equal if the seq did not match", async () => {
    const upsert = async (fields) => {
      const { data } = await meta.call("KvApi", { data: `{"UpsertKV":{"key":"old-api",${fields}}}` });
      return data;
    };
    const created = await upsert(
      `"seq":{"Exact":0},"value":{"Update":[104]},"value_meta":{"expire_at":${MAX_UINT64}}`,
    );
    expect(created).toMatch(
      /^{"ident":null,"prev":null,"result":{"seq":\d+,"meta":{"expire_at":18446744073709551615,"proposed_at_ms":\d+},"data":\[104]}}$/,
    );
    const record = JSON.parse(created).result;
    const unmatched = await upsert('"seq":{"Exact":0},"value":"Delete"');
    expect(JSON.parse(unmatched)).toEqual({ ident: null, prev: record, result: record });
    const deleted = await upsert('"seq":{"GE":1},"value":"Delete","value_meta":null');
    expect(JSON.parse(deleted)).toEqual({ ident: null, prev: record, result: null });
    await expect(upsert('"seq":')).rejects.toMatchObject({ code: status.INTERNAL });
  });

  test.each([
    ["an unknown comparison", { condition: [{ ...trueCondition, expected: 6 }] }],
    ["an unknown operator", { operations: [{ predicate: { operator: 2 } }] }],
    ["an empty operation, even in a list that cannot run", { else_then: [{}] }],
  ])("a transaction with %s is rejected entirely", async (_defect, parts) => {
    const request = { ...parts, if_then: [put("malformed", "x")] };
    await expect(meta.call("Transaction", request)).rejects.toMatchObject({ code: status.INVALID_ARGUMENT });
    expect(await meta.get("malformed")).toBeUndefined();
  });

  test("a key that is not UTF-8 is rejected, and not stored with replacement characters", async () => {
    const bytes = METHODS.Transaction.requestSerialize({ if_then: [put("bad/?", "x")] });
    bytes[bytes.indexOf("?")] = 0xff;
    const expectedError = { code: status.INVALID_ARGUMENT, details: expect.stringContaining("UTF-8") };
    await expect(meta.call("Transaction", bytes)).rejects.toMatchObject(expectedError);
    expect(await meta.list("bad/")).toEqual([]);
  });
});

describe("reads", () => {
  test("every member reads what was written through any other", async () => {
    const clients = await Promise.all(cluster.nodes.map((node) => connectDatabend(node)));
    for (let round = 0; round < 30; round++) {
      await clients[round % 3].runOperations(put("round", String(round)));
      const records = await Promise.all(clients.map((client) => client.get("round")));
      expect(records.map(({ data }) => Number(data))).toEqual([round, round, round]);
    }
  });

  test("lists are in byte order, and KvList takes a limit", async () => {
    const keys = ["l/", "l/a", "l/\uffff", "l/😀"];
    await meta.runOperations(...["l", "l0", ...keys.toReversed()].map((key) => put(key, key)));
    expect(toKeyValuePairs(await meta.list("l/"))).toEqual(keys.map((key) => [key, key]));
    for (const limit of [undefined, 0n, 2n, MAX_UINT64]) {
      const items = await meta.start("KvList", { prefix: "l/", limit }).readAll();
      expect(items.map(({ key }) => key)).toEqual(keys.slice(0, Number(limit ?? 9n)));
    }
  });

  test("MGetKV responds in request order, including absent and repeated keys", async () => {
    await meta.runOperations(put("m/1", "one"), put("", "empty key"));
    const items = await meta
      .start("KvReadV1", createReadRequest({ MGetKV: { keys: ["m/1", "m/0", "", "m/1"] } }))
      .readAll();
    expect(toKeyValuePairs(items)).toEqual([
      ["m/1", "one"],
      ["m/0", undefined],
      ["", "empty key"],
      ["m/1", "one"],
    ]);
  });

  test.each(["{", '{"PutKV":{}}', '{"GetKV":{"key":"\\udc00"}}'])(
    "KvReadV1 rejects %s, trailers-only",
    async (data) => {
      const rpc = await meta.start("KvReadV1", { data }).completed;
      expect(rpc).toMatchObject({ status: { code: status.INVALID_ARGUMENT }, headers: undefined });
    },
  );

  test("KvGetMany sends headers before any key, and reads each key from the state at the start of the call", async () => {
    await meta.runOperations(put("many", "before"));
    const rpc = await meta.start("KvGetMany").waitForHeaders();
    await meta.runOperations(put("many", "after"));
    rpc.call.write({ key: "many" });
    await waitUntil("the first response", () => rpc.items.length === 1);
    rpc.call.end({ key: "none" });
    expect(toKeyValuePairs(await rpc.readAll())).toEqual([
      ["many", "before"],
      ["none", undefined],
    ]);
  });
});

describe("the cluster", () => {
  test.each([
    ["Transaction", {}],
    ["KvTransaction", {}],
    ["KvReadV1", createReadRequest({ GetKV: { key: "k" } })],
    ["KvList", { prefix: "nothing/" }],
  ])("a follower serves %s itself and adds a leader hint, which the leader omits", async (name, request) => {
    const getLeaderHint = async (node) => {
      const rpc = (await connectDatabend(node)).start(name, request);
      await rpc.readAll();
      return rpc.headers.get(LEADER_HINT_HEADER);
    };
    expect(await getLeaderHint(follower)).toEqual([leader.grpcAddress]);
    expect(await getLeaderHint(leader)).toEqual([]);
  });

  test("MemberList returns the advertised addresses by id", async () => {
    expect(await meta.call("MemberList")).toEqual({ data: cluster.endpoints });
  });

  test("GetClusterStatus uses databend-meta's text formats", async () => {
    const client = await connectDatabend(leader);
    const [{ put: written }] = await client.runOperations(put("status", ""));
    const matchNodeText = ({ id, raftAddress, grpcAddress }) =>
      expect.stringMatching(`^id=${id} raft=\\S+:${raftAddress.split(":")[1]} grpc=${grpcAddress}$`);
    expect(await client.call("GetClusterStatus")).toMatchObject({
      id: BigInt(leader.id),
      binary_version: "260304.0.0",
      data_version: "V004",
      state: "Leader",
      is_leader: true,
      last_applied: expect.stringMatching(`^T\\d+-N${leader.id}\\.\\d+$`),
      last_seq: written.current.seq,
      leader: matchNodeText(leader),
      voters: cluster.nodes.map(matchNodeText),
      non_voters: [],
    });
  });

  test("reflection lists the services, in descriptors that strict tools accept", async () => {
    const protoFile = "node_modules/@grpc/reflection/build/proto/grpc/reflection/v1/reflection.proto";
    const method = loadSync(protoFile)["grpc.reflection.v1.ServerReflection"].ServerReflectionInfo;
    const call = meta.channel.makeBidiStreamRequest(
      method.path,
      method.requestSerialize,
      method.responseDeserialize,
    );
    call.write({ listServices: "*" });
    call.end({ fileContainingSymbol: "meta.MetaService" });
    const [listResponse, descriptorResponse] = await new RecordedCall(call).readAll();
    expect(listResponse.listServicesResponse.service.map(({ name }) => name)).toEqual(
      expect.arrayContaining(["meta.MetaService", "grpc.health.v1.Health", "raftmeta.v1.Pipeline"]),
    );
    const file = descriptor.FileDescriptorProto.decode(
      descriptorResponse.fileDescriptorResponse.fileDescriptorProto[0],
    );
    const findMessageType = (typeName) => file.messageType.find(({ name }) => name === typeName);
    expect(file.service[0].method).toHaveLength(14);
    expect(findMessageType("TxnReply").reservedRange).toMatchObject([{ start: 3, end: 4 }]);
    expect(findMessageType("RaftLogStatus").nestedType).toMatchObject([{ name: "WalClosedChunkSizesEntry" }]);
    expect(findMessageType("RaftLogStatus").field.at(-1).typeName).toBe("WalClosedChunkSizesEntry");
  });

  test("GetClientInfo returns the caller's address and the server's time", async () => {
    const startMs = Date.now();
    const { client_addr, server_time } = await meta.call("GetClientInfo");
    expect(client_addr).toMatch(/^127\.0\.0\.1:\d+$/);
    expect(server_time).toBeGreaterThanOrEqual(startMs);
    expect(server_time).toBeLessThanOrEqual(Date.now());
  });

  test("both exports send the current records as dump lines, in chunks of the requested size", async () => {
    await meta.runOperations(...Array.from({ length: 40 }, (_, number) => put(`exported/${number}`, "v")));
    for (const [name, request, size] of [
      ["Export", {}, 32],
      ["ExportV1", { chunk_size: 7n }, 7],
    ] as const) {
      const chunks = (await meta.start(name, request).readAll()).map(({ data }) => data);
      expect(new Set(chunks.slice(0, -1).map((lines) => lines.length))).toEqual(new Set([size]));
      const lines = chunks.flat().map((line) => JSON.parse(line));
      expect(lines[0]).toMatchObject(["header", { DataHeader: { value: { version: "V004" } } }]);
      expect(lines.filter(([, { GenericKV }]) => GenericKV?.key.startsWith("exported/"))).toHaveLength(40);
    }
  });

  test("SnapshotKeysLayout counts the current keys", async () => {
    await meta.runOperations(put("tree/b/1", ""), put("tree/b/2", ""), put("tree/c", ""));
    const getLayout = async (request) =>
      (await meta.start("SnapshotKeysLayout", request).readAll()).filter(({ prefix }) =>
        /^(tree|$)/.test(prefix),
      );
    const total = { prefix: "", count: BigInt((await meta.list("")).length) };
    const tree = { prefix: "tree", count: 3n };
    expect(await getLayout({})).toEqual([{ prefix: "tree/b", count: 2n }, tree, total]);
    expect(await getLayout({ depth: 1 })).toEqual([tree, total]);
  });
});
