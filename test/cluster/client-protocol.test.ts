// A client written from docs/protocol.md and the .proto files alone, as one in another language would be.
import { once } from "node:events";
import { credentials, loadPackageDefinition } from "@grpc/grpc-js";
import { loadSync } from "@grpc/proto-loader";
import { afterAll, beforeAll, expect, onTestFinished, test } from "vitest";
import { PROTO_DIRECTORY } from "../../src/grpc/proto-files.ts";
import { openClient, times } from "../support/client.ts";
import { ProcessCluster, waitUntil } from "../support/cluster.ts";

const cluster = new ProcessCluster();
beforeAll(async () => void (await cluster.bootstrap(1)));
afterAll(() => cluster.close());

const protoFiles = ["raftmeta/v1/service.proto", "raftmeta/v1/data.proto"];
const { v1 } = loadPackageDefinition(
  loadSync(protoFiles, { includeDirs: [PROTO_DIRECTORY], longs: Number }),
).raftmeta;

function openStream() {
  const client = new v1.Pipeline(cluster.node(1).grpcAddress, credentials.createInsecure(), {
    "grpc.enable_http_proxy": 0,
  });
  const call = client.Connect().on("error", () => undefined);
  onTestFinished(() => (call.cancel(), client.close()));
  const responses = [];
  call.on("data", (message) => responses.push(...(message.responses ?? [])));
  let lastId = 0;
  const getResponses = (id) => responses.filter(({ ids }) => ids.includes(id));
  const send = (request) => (call.write({ requests: [{ id: ++lastId, ...request }] }), lastId);
  const sendAndWait = (request) => {
    const id = send(request);
    return waitUntil("a response", () => getResponses(id)[0]);
  };
  const write = async (batch) => {
    const { results, error } = await sendAndWait({ write: v1.WriteBatch.serialize(batch) });
    return error ?? v1.WriteResults.deserialize(results).results;
  };
  return { call, getResponses, send, sendAndWait, write };
}

test("a batch runs once and in sequence order, and a forbidden command does not affect the others", async () => {
  const { write, sendAndWait } = openStream();
  const [{ session }] = await write({ commands: [{ openSession: {} }] });
  const increment = { operation: { kind: "INCREMENT", key: "n", delta: 1 } };
  const createBatch = (number) => ({
    retry: { session, number, answeredBelow: 1 },
    commands: [increment, { newEpoch: {} }, increment],
  });
  expect((await write(createBatch(2))).code).toBe("UNAVAILABLE");
  const firstResults = await write(createBatch(1));
  expect(firstResults.map(({ operation, refused }) => refused?.code ?? operation.after)).toEqual([
    1,
    "PERMISSION_DENIED",
    2,
  ]);
  expect(await write(createBatch(1))).toEqual(firstResults);

  const { page } = await sendAndWait({ get: { keys: ["n", "absent", "k".repeat(70_000)] } });
  expect(v1.Page.deserialize(page).entries).toEqual([
    { seq: firstResults[2].operation.seq, value: Buffer.from("2") },
    {},
    { error: { code: "LIMIT_EXCEEDED", message: expect.any(String) } },
  ]);
});

test("malformed requests receive error responses, and the stream stays open", async () => {
  const { sendAndWait, write } = openStream();
  expect((await sendAndWait({ write: Buffer.from([0x12, 0x7f, 1]) })).error.code).toBe("INVALID_ARGUMENT");
  expect((await sendAndWait({ reconfigure: "{" })).error.code).toBe("INVALID_ARGUMENT");
  expect((await sendAndWait({ awaitGrant: { key: "none", ticket: 9 } })).error.code).toBe("LEASE_NOT_FOUND");
  expect((await sendAndWait({})).error.code).toBe("UNKNOWN_FORMAT");
  expect(await write({ commands: [{ operation: { kind: "GET", key: "absent" } }] })).toHaveLength(1);
});

test("a message that would decode to too many objects fails only its own stream", async () => {
  const [oversizedSender, otherStream] = [openStream(), openStream()];
  const failure = once(oversizedSender.call, "error");
  oversizedSender.send({ get: { keys: times(300_000, () => "") } });
  expect((await failure)[0].details).toContain("250000 fields");
  expect((await otherStream.sendAndWait({ get: { keys: ["absent"] } })).page).toBeDefined();
});

test("a client that half-closes receives its responses, and then the end of the stream", async () => {
  const { call, send, getResponses } = openStream();
  const id = send({ get: { keys: ["absent"] } });
  call.end();
  await once(call, "end");
  expect(getResponses(id)).toHaveLength(1);
});

test("an idle watch receives progress, and a watch without credit receives no events", async () => {
  const meta = await openClient(cluster.endpoints);
  const { send, getResponses } = openStream();
  const idleWatchId = send({ watch: { prefix: "quiet/" }, credit: 1000 });
  const noCreditWatchId = send({ watch: { prefix: "busy/" } });
  const { started } = await waitUntil("the start", () => getResponses(noCreditWatchId)[0]);
  await meta.put("busy/a", "1");
  await waitUntil("progress", () =>
    getResponses(idleWatchId).some(({ progress }) => progress > started.index),
  );
  expect(
    getResponses(noCreditWatchId).filter(({ page, progress }) => page || progress > started.index),
  ).toEqual([]);

  send({ id: noCreditWatchId, credit: 1000 });
  const { page } = await waitUntil("the event", () => getResponses(noCreditWatchId).find(({ page }) => page));
  expect(v1.Page.deserialize(page)).toMatchObject({
    entries: [{ key: "busy/a" }],
    through: expect.any(Number),
  });
});

test("a member stops reading from a client that does not read", async () => {
  const meta = await openClient(cluster.endpoints);
  await meta.put("large", Buffer.alloc(100_000));
  const { call, sendAndWait, send, getResponses } = openStream();
  await sendAndWait({ get: { keys: ["large"] } });
  call.pause();
  const largeGetId = send({ get: { keys: times(1000, () => "large") } });
  // Each get takes one iteration of the member's event loop, during which the large response fills the buffers.
  for (let count = 0; count < 300; count++) await meta.get("absent");
  // The member detects the backpressure when it reads the next message.
  send({ get: { keys: ["absent"] } });
  const commands = [{ operation: { kind: "PUT", key: "held" } }];
  const blockedWriteId = send({ write: v1.WriteBatch.serialize({ commands }) });
  for (let count = 0; count < 50; count++) await meta.put("other", "value");
  expect(await meta.get("held")).toBeUndefined();

  call.resume();
  await waitUntil(
    "all responses",
    () => getResponses(blockedWriteId).length === 1 && getResponses(largeGetId).length === 500,
  );
});
