import { spawnSync } from "node:child_process";
import { assertDefined } from "../../../src/common/assert.ts";
import { randomValue } from "../dataset.ts";
import { runH2load } from "../drivers/h2load.ts";
import { readBytesFields, encodeMessage, readNumberField } from "../drivers/protobuf-fields.ts";
import { RawGrpc } from "../drivers/raw-grpc.ts";
import type { Timing } from "../load.ts";
import type { Deployment, GrpcDeployment, Server, Store, UnaryCall } from "../system.ts";
import { startPeers } from "./peer-processes.ts";

const KV = "/etcdserverpb.KV";

/** Returns undefined if `program` cannot be run. */
export function getEtcdVersion(program: string): string | undefined {
  const { status, stdout } = spawnSync(program, ["--version"], { encoding: "utf8" });
  return status === 0 ? /etcd Version: (\S+)/.exec(stdout)?.[1] : undefined;
}

export async function startEtcd(program: string): Promise<GrpcDeployment> {
  const deployment = await startPeers({
    getCommandLine(index, ports, directory) {
      const getUrl = (node: number, port: 0 | 1): string =>
        `http://127.0.0.1:${assertDefined(ports[node], "ports")[port]}`;
      return [
        program,
        `--name=node${index}`,
        `--data-dir=${directory}`,
        `--listen-client-urls=${getUrl(index, 0)}`,
        `--advertise-client-urls=${getUrl(index, 0)}`,
        `--listen-peer-urls=${getUrl(index, 1)}`,
        `--initial-advertise-peer-urls=${getUrl(index, 1)}`,
        `--initial-cluster=${ports.map((_, node) => `node${node}=${getUrl(node, 1)}`).join(",")}`,
        // etcd keeps every revision, and would stop at its default quota of 2 GiB.
        `--quota-backend-bytes=${8 * 2 ** 30}`,
      ];
    },
    async isLeader(address) {
      const metrics = await (await fetch(`http://${address}/metrics`)).text();
      if (!/^etcd_server_has_leader 1/m.test(metrics)) throw new Error(`${address} has no leader`);
      return /^etcd_server_is_leader 1/m.test(metrics);
    },
  });
  return { ...deployment, connect: async ({ address }) => createEtcdStore(await RawGrpc.connect(address)) };
}

/** h2load counts a gRPC error as a success, so its count is checked against etcd's revision. */
export async function measurePutsByH2load(
  deployment: Deployment,
  concurrency: number,
  timing: Timing,
): Promise<number> {
  const [leader] = await deployment.waitForServers();
  const revisionBefore = await readRevision(leader);
  const rate = await runH2load(
    leader,
    { path: `${KV}/Put`, message: encodePut("h2load/key", randomValue()) },
    concurrency,
    timing,
  );
  const storedCount = (await readRevision(leader)) - revisionBefore;
  if (storedCount < (rate * timing.measureMs) / 1000)
    throw new Error(`h2load counted more puts than the ${storedCount} stored`);
  return rate;
}

async function readRevision({ address }: Server): Promise<number> {
  const connection = await RawGrpc.connect(address);
  const reply = await connection.call(`${KV}/Range`, encodeMessage({ 1: "-" }));
  connection.close();
  return decodeRevision(reply);
}

export function createEtcdGetCall(key: string): UnaryCall {
  return { path: `${KV}/Range`, message: encodeMessage({ 1: key }) };
}

const encodePut = (key: string, value: Buffer): Buffer => encodeMessage({ 1: key, 2: value });
const decodeRevision = (reply: Buffer): number => readNumberField(readBytesFields(reply, 1)[0], 3);
/** The prefix ends in "/", and "0" is the next character. */
const encodePrefixRange = (prefix: string): Buffer =>
  encodeMessage({ 1: prefix, 2: `${prefix.slice(0, -1)}0` });

let lastLeaseId = 0;

function createEtcdStore(connection: RawGrpc): Store {
  const readRange = async (request: Buffer): Promise<Buffer[]> =>
    readBytesFields(await connection.call(`${KV}/Range`, request), 2);
  const awaitingCreation: (() => void)[] = [];
  const watchers: ((count: number) => void)[] = [];
  let sendWatchRequest: ((request: Buffer) => void) | undefined;
  const onWatchReply = (reply: Buffer): void => {
    const count = readBytesFields(reply, 11).length;
    if (count > 0) watchers[readNumberField(reply, 2)]?.(count);
    else if (readNumberField(reply, 3)) awaitingCreation.shift()?.();
  };
  return {
    put: (key, value) => connection.call(`${KV}/Put`, encodePut(key, value)),
    get: async (key) => readBytesFields((await readRange(encodeMessage({ 1: key })))[0], 5)[0],
    async compareAndSwap(key, value, version) {
      const modRevisionEquals = encodeMessage({ 2: 2, 3: key, 6: version });
      const request = encodeMessage({ 1: modRevisionEquals, 2: encodeMessage({ 2: encodePut(key, value) }) });
      const reply = await connection.call(`${KV}/Txn`, request);
      if (!readNumberField(reply, 2)) throw new Error(`${key} does not have version ${version}`);
      return decodeRevision(reply);
    },
    list: async (prefix) => (await readRange(encodePrefixRange(prefix))).length,
    watch: (prefix, onEvents) =>
      new Promise((resolve) => {
        watchers.push(onEvents);
        awaitingCreation.push(resolve);
        sendWatchRequest ??= connection.stream("/etcdserverpb.Watch/Watch", onWatchReply);
        sendWatchRequest(encodeMessage({ 1: encodePrefixRange(prefix) }));
      }),
    async createLockContender(name) {
      const lease = ++lastLeaseId;
      await connection.call("/etcdserverpb.Lease/LeaseGrant", encodeMessage({ 1: 3600, 2: lease }));
      return async () => {
        const [key = ""] = readBytesFields(
          await connection.call("/v3lockpb.Lock/Lock", encodeMessage({ 1: name, 2: lease })),
          2,
        );
        return () => connection.call("/v3lockpb.Lock/Unlock", encodeMessage({ 1: key }));
      };
    },
    close() {
      connection.close();
      return Promise.resolve();
    },
  };
}
