import { afterAll, beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { connect } from "../../src/client/index.ts";
import {
  parseResponseFields,
  parseMetricSamples,
  sendFourLetterWord,
  sendHttpRequest,
} from "../support/admin-http.ts";
import { ProcessCluster, startCluster, waitUntil, type NodeProcess } from "../support/cluster.ts";

const enableFourLetterWords = (node: NodeProcess) => ({
  four_letter: { address: node.fourLetterAddress, whitelist: ["*"] },
});
const getSrvrFields = async (node: NodeProcess) =>
  parseResponseFields(await sendFourLetterWord(node.fourLetterAddress, "srvr"), ": ");
const getMntrFields = async (node: NodeProcess) =>
  parseResponseFields(await sendFourLetterWord(node.fourLetterAddress, "mntr"), "\t");
const getMetrics = async (node: NodeProcess) => parseMetricSamples((await node.get("/metrics")).body);
const put = (node: NodeProcess, key: string, body: string | Buffer = "x") =>
  sendHttpRequest(node.adminAddress, `/v1/kv/${key}`, { method: "PUT", body });

describe("two voters and a learner", () => {
  const cluster = new ProcessCluster(enableFourLetterWords);
  let leader: NodeProcess, follower: NodeProcess, learner: NodeProcess;
  beforeAll(async () => {
    await cluster.bootstrap(2);
    leader = await cluster.waitForLeader();
    [follower] = await cluster.getFollowers();
    learner = await cluster.add(7, { raft_config: { learner: true } });
  });
  afterAll(() => cluster.close());

  test("each member reports its mode, and the leader reports its followers", async () => {
    const modes = await Promise.all(
      [leader, follower, learner].map(async (node) => (await getSrvrFields(node)).Mode),
    );
    expect(modes).toEqual(["leader", "follower", "observer"]);
    expect(await getMntrFields(leader)).toMatchObject({
      zk_synced_followers: "1",
      zk_synced_observers: "1",
      zk_quorum_size: "2",
    });
    expect(await getMntrFields(follower)).not.toHaveProperty("zk_synced_followers");
    expect(await follower.getJson("/commands/lead")).toMatchObject({
      is_leader: false,
      leader_id: leader.id,
    });
    expect(Object.keys((await learner.getJson("/commands/voting_view")).current_config)).toEqual(["1", "2"]);
    expect((await leader.getJson("/commands/observers")).observers).toMatchObject([{ sid: 7, alive: true }]);
    expect(await getMetrics(leader)).toHaveProperty(['metasrv_server_replication_lag_entries{member="7"}']);
  });

  test("resetting the observers' traffic counters does not reset the metrics", async () => {
    const getBytesSent = async () => (await leader.getJson("/commands/obsr")).observers[0].bytes_sent;
    const bytesBefore = await getBytesSent();
    await leader.getJson("/commands/orst");
    const bytesSinceReset = await getBytesSent();
    expect(bytesBefore).toBeGreaterThan(0);
    expect(
      (await getMetrics(leader))['metasrv_raft_network_sent_bytes_total{to="7"}'],
    ).toBeGreaterThanOrEqual(bytesBefore + bytesSinceReset);
  });

  test("the status has databend-meta's shape, with replication on the leader only", async () => {
    const status = await leader.getStatus();
    expect(status).toMatchObject({
      state: "Leader",
      data_version: "V004",
      endpoint: expect.stringContaining(String(leader.raftPort)),
      last_applied: { leader_id: { term: status.current_term, node_id: leader.id } },
      voters: [{ name: "1", grpc_api_advertise_address: null }, { name: "2" }],
      non_voters: [{ name: "7" }],
    });
    expect(Object.keys(status.replication)).toEqual(["1", "2", "7"]);
    expect(await learner.getStatus()).toMatchObject({
      state: "Learner",
      is_leader: false,
      replication: null,
    });
  });

  test("requests are counted, and srst resets the four-letter statistics but not the metrics", async () => {
    const getWriteCount = async () =>
      (await getMetrics(follower)).metasrv_meta_network_rpc_delay_write_ms_count;
    const writeCountBefore = await getWriteCount();
    expect(await sendFourLetterWord(follower.fourLetterAddress, "srst")).toBe("Server stats reset.\n");
    for (const key of ["a", "b", "c"]) await put(follower, key);
    expect(await getSrvrFields(follower)).toMatchObject({ Received: "3", Sent: "3", Outstanding: "0" });
    await sendFourLetterWord(follower.fourLetterAddress, "srst");
    expect(await getSrvrFields(follower)).toMatchObject({ Received: "0", "Latency min/avg/max": "0/0.0/0" });
    expect(await getWriteCount()).toBe(writeCountBefore + 3);
  });

  test("leases are reported as sessions with their keys, and clients with their watches", async () => {
    const client = await connect({ endpoints: [leader.grpcAddress] });
    onTestFinished(() => client.close());
    const lease = await client.lease({ ttlMs: 600_000 });
    await client.put("workers/1", "here", { lease });
    client
      .watch("workers/")
      .next()
      .catch(() => undefined);
    await waitUntil("the watch", async () => (await getMntrFields(leader)).zk_watch_count === "1");

    expect(await sendFourLetterWord(leader.fourLetterAddress, "dump")).toContain(
      `(1):\n0x${lease.id.toString(16)}:\n\tworkers/1\n`,
    );
    expect(await sendFourLetterWord(leader.fourLetterAddress, "wchc")).toBe("127.0.0.1\n\tworkers/*\n\n");
    expect(await sendFourLetterWord(leader.fourLetterAddress, "cons")).toMatch(
      /^ \/127\.0\.0\.1:\d+\[1\]\(queued=\d+,recved=[1-9]/m,
    );
    expect(await getMntrFields(leader)).toMatchObject({ zk_ephemerals_count: "1", zk_global_sessions: "1" });
  });

  test("members at one zxid have equal hashes, and a write changes it", async () => {
    const waitForEqualHashes = () =>
      waitUntil("one hash", async () => {
        const hashes = new Set(
          await Promise.all(cluster.nodes.map((node) => sendFourLetterWord(node.fourLetterAddress, "hash"))),
        );
        return hashes.size === 1 && [...hashes][0].split(": ")[1];
      });
    const hashBefore = await waitForEqualHashes();
    await put(leader, "hashed");
    expect(await waitForEqualHashes()).not.toBe(hashBefore);
  });

  test("the log level and tracing change at run time, and the log names the caller", async () => {
    const setLevel = (level) =>
      sendHttpRequest(leader.adminAddress, `/v1/ctrl/log_level?level=${level}`, { method: "PUT" });
    await leader.getJson("/commands/set_trace_mask?traceMask=write");
    expect((await setLevel("loud")).status).toBe(400);
    expect((await setLevel("ERROR")).json()).toEqual({ previous: "info", level: "error" });
    await put(leader, "quiet");
    await setLevel("info");
    await put(leader, "traced");
    await leader.get("/v1/kv/traced");
    await leader.getJson("/commands/set_trace_mask?traceMask=0");
    await put(leader, "untraced");
    expect(leader.readLogs().match(/"request":"\w+"/g)).toEqual(['"request":"HttpPut"']);
    expect(leader.readLogs()).toMatch(/log_level\?level=ERROR.*"by":"127\.0\.0\.1"/);
  });

  test("a CPU profile is taken from the running node", async () => {
    const profile = await learner.getJson("/debug/pprof/profile?seconds=0.05");
    expect(profile.nodes[0].callFrame.functionName).toBe("(root)");
    expect(profile.endTime).toBeGreaterThan(profile.startTime);
  });

  test("the feature and snapshot routes respond as databend-meta's do", async () => {
    expect((await follower.get("/v1/features/set?feature=nope&enable=true")).status).toBe(400);
    expect((await follower.get("/v1/features/set?feature=dummy&enable=true")).status).toBe(404);
    expect((await follower.get("/v1/ctrl/trigger_transfer_leader")).status).toBe(404);
    expect(await leader.getJson("/v1/features/set?feature=dummy&enable=true")).toEqual({
      features: ["dummy", "dummy_feature2"],
      enabled: ["dummy"],
    });
    const { index } = (await leader.getStatus()).last_applied;
    expect(await leader.get("/v1/ctrl/trigger_snapshot")).toEqual({ status: 200, body: "null" });
    await waitUntil(
      "the snapshot",
      async () => (await leader.getStatus()).snapshot_last_log_id.index >= index,
    );
  });

  test("a membership change with a misplaced or misspelt dry-run option is rejected", async () => {
    const postReconfig = (query, change) =>
      sendHttpRequest(leader.adminAddress, `/v1/cluster/reconfig${query}`, {
        method: "POST",
        body: `\ufeff${JSON.stringify(change)}`,
      });
    expect((await postReconfig("?dryRun=true", { remove: [7] })).status).toBe(400);
    expect((await postReconfig("", { remove: [7], dry_run: true })).status).toBe(400);
    expect((await postReconfig("", { remove: [7], version: 0 })).status).toBe(409);
    expect((await postReconfig("", { remove: [7], dryRun: true })).json().membership.members).toHaveLength(2);
    expect(await leader.getRoles()).toHaveProperty("7");
  });
});

test("without a quorum, liveness passes, the other endpoints report the problem, and stale reads succeed", async () => {
  const cluster = await startCluster(2, enableFourLetterWords);
  const survivor = cluster.node(1);
  await put(survivor, "kept", "value");
  await cluster.node(2).kill();
  await survivor.waitUntilNotReady(/quorum|no leader/);

  expect((await survivor.get("/v1/health")).status).toBe(200);
  expect(await sendFourLetterWord(survivor.fourLetterAddress, "ruok")).toBe("imok");
  const fields = await getSrvrFields(survivor);
  expect(fields).toMatchObject({ Quorum: "no", "Node count": "1" });
  expect(fields).not.toHaveProperty("Mode");
  expect(await getMntrFields(survivor)).toMatchObject({
    zk_server_state: "leaderelection",
    zk_has_quorum: "0",
  });
  expect(await getMetrics(survivor)).toMatchObject({ metasrv_server_has_leader: 0, metasrv_server_ready: 0 });
  expect((await survivor.get("/v1/kv/kept")).status).toBe(503);
  expect(await survivor.get("/v1/kv/kept?stale=true")).toEqual({ status: 200, body: "value" });

  // The nodes reconnect although neither is ready.
  cluster.node(2).start();
  await cluster.waitUntilReady();
});

test("with a full disk, liveness passes, readiness names the disk, and keys can still be deleted", async () => {
  const node = (await startCluster(1, enableFourLetterWords)).node(1);
  await put(node, "old");
  await node.stop();
  await node
    .configure({ raft_config: { min_free_space: 2 ** 52 } })
    .start()
    .waitUntilNotReady(/disk space/);

  expect((await node.get("/v1/health")).status).toBe(200);
  expect(await sendFourLetterWord(node.fourLetterAddress, "isro")).toBe("ro");
  expect(await getSrvrFields(node)).toMatchObject({
    Mode: "standalone",
    "Not ready": expect.stringContaining("disk space"),
  });
  expect(await getMetrics(node)).toMatchObject({ 'metasrv_server_alarm{kind="disk_space"}': 1 });
  expect((await put(node, "new")).status).toBe(507);
  expect((await sendHttpRequest(node.adminAddress, "/v1/kv/old", { method: "DELETE" })).json()).toEqual({
    deleted: true,
  });
});
