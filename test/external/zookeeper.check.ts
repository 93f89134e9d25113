// Needs Debian's `zookeeper`. Runs a real ZooKeeper beside raft-meta, and queries both with ZooKeeper's client.
import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { promisify } from "node:util";
import { afterAll, beforeAll, expect, test } from "vitest";
import { connect } from "../../src/client/index.ts";
import { parseResponseFields, sendFourLetterWord, sendHttpRequest } from "../support/admin-http.ts";
import { ProcessCluster, waitUntil } from "../support/cluster.ts";

// Debian's manifest omits the servlet API, without which the admin server does not start.
const JARS = ["zookeeper", "servlet-api"].map((name) => `/usr/share/java/${name}.jar`).join(":");
const JAVA = ["-Xmx128m", "-XX:TieredStopAtLevel=1", "-cp", JARS];

/** Fields that raft-meta reports and a standalone ZooKeeper does not. Every other field must exist in ZooKeeper. */
const RAFT_META_ONLY_FIELDS = new Set([
  ...["ready", "has_quorum", "failures_tolerated", "alarms", "mode", "serving", "truncated", "kinds"],
  ...["membership", "membership_version", "peer_state", "quorum_size", "learners", "followers"],
  ...["synced_followers", "synced_non_voting_followers", "synced_observers"],
]);

const cluster = new ProcessCluster((node) => ({
  four_letter: { address: node.fourLetterAddress, whitelist: ["*"] },
}));
const cleanups = [];
let raftMeta, zooKeeper;

function startJava(...args: string[]) {
  const child = spawn("java", [...JAVA, ...args], { stdio: ["pipe", "ignore", "ignore"] });
  const exited = once(child, "close");
  cleanups.push(() => (child.kill("SIGKILL"), exited));
  return child;
}

async function sendWordWithJavaClient(address: string, word: string): Promise<string> {
  const main = "org.apache.zookeeper.client.FourLetterWordMain";
  return (await promisify(execFile)("java", [...JAVA, main, ...address.split(":"), word])).stdout;
}

// Each server gets one session that owns the key /a and watches it.
beforeAll(async () => {
  raftMeta = (await cluster.bootstrap(1)).node(1);
  const client = await connect({ endpoints: [raftMeta.grpcAddress] });
  cleanups.push(() => client.close());
  await client.put("/a", "x", { lease: await client.lease({ ttlMs: 600_000 }) });
  client
    .watch("/a")
    .next()
    .catch(() => undefined);

  const [clientPort, adminPort] = await cluster.allocatePorts();
  zooKeeper = { fourLetterAddress: `127.0.0.1:${clientPort}`, adminAddress: `127.0.0.1:${adminPort}` };
  const config = join(cluster.directory, "zoo.cfg");
  const settings = [
    ...[`dataDir=${cluster.directory}/zookeeper`, "4lw.commands.whitelist=*", "tickTime=30000"],
    ...["clientPortAddress=127.0.0.1", `clientPort=${clientPort}`],
    ...["admin.serverAddress=127.0.0.1", `admin.serverPort=${adminPort}`],
  ];
  writeFileSync(config, settings.join("\n"));
  startJava("org.apache.zookeeper.server.ZooKeeperServerMain", config);
  await waitUntil(
    "ZooKeeper",
    async () => (await sendHttpRequest(zooKeeper.adminAddress, "/commands/srvr")).json().server_stats,
  );
  startJava("org.apache.zookeeper.ZooKeeperMain", "-server", zooKeeper.fourLetterAddress).stdin.write(
    "create -e /a x\nget -w /a\n",
  );
  for (const { fourLetterAddress } of [raftMeta, zooKeeper]) {
    await waitUntil("the watch", async () =>
      (await sendFourLetterWord(fourLetterAddress, "wchs")).includes("watches:1"),
    );
  }
});

afterAll(async () => {
  await Promise.all(cleanups.map((stop) => stop()));
  await cluster.close();
});

const STATISTICS = String.raw`Latency min/avg/max: \d+/\d+\.\d+/\d+\nReceived: \d+\nSent: \d+\nConnections: \d+\nOutstanding: \d+\nZxid: 0x[\da-f]+\nMode: standalone\nNode count: \d+\n`;
const VERSION = String.raw`version: \d+\.\d+\.\d+-.+\n`;
const CONNECTION = String.raw` /127\.0\.0\.1:\d+\[\d\]\(queued=\d+,recved=\d+,sent=\d+`;

test.each(
  Object.entries({
    ruok: "^imok\n",
    isro: "^rw\n",
    srvr: `^Zookeeper ${VERSION}${STATISTICS}`,
    stat: String.raw`^Zookeeper ${VERSION}Clients:\n(${CONNECTION}\)\n)+\n${STATISTICS}`,
    cons: String.raw`${CONNECTION},.*lop=\w+,est=\d+,.*lresp=\d+,llat=\d+,minlat=\d+,avglat=\d+,maxlat=\d+\)\n`,
    mntr: String.raw`^zk_version\t.+\nzk_server_state\tstandalone\n(zk_\S+\t.+\n)+\n$`,
    conf: String.raw`^clientPort=\d+\n[^]*dataDir=/.+\n[^]*dataLogDir=/.+\n[^]*tickTime=\d+\n[^]*serverId=\d+\n`,
    envi: String.raw`^Environment:\nzookeeper\.version=.+\nhost\.name=.+\n[^]*os\.name=Linux\n[^]*os\.memory\.max=\d+MB\n`,
    dirs: String.raw`^datadir_size: [1-9]\d*\nlogdir_size: [1-9]\d*\n`,
    dump: String.raw`^SessionTracker dump:\nSession Sets \(\d+\)/\(1\):\n[^]*1 expire at \w{3} \w{3} \d\d [\d:]{8} \w+ \d{4}:\n\t(0x[\da-f]+)\n[^]*ephemeral nodes dump:\nSessions with Ephemerals \(1\):\n\1:\n\t/a\n`,
    wchs: "^1 connections watching 1 paths\nTotal watches:1\n",
    wchc: String.raw`^\S+\n\t/a\*?\n\n`,
    wchp: String.raw`^/a\*?\n\t\S+\n\n`,
    gtmk: String.raw`^\d+\n`,
    crst: "^Connection stats reset.\n",
    srst: "^Server stats reset.\n",
  }),
)("%s has ZooKeeper's format", async (word, format) => {
  for (const { fourLetterAddress } of [zooKeeper, raftMeta])
    expect(await sendWordWithJavaClient(fourLetterAddress, word)).toMatch(new RegExp(format));
});

test("stmk takes the same bytes", async () => {
  for (const { fourLetterAddress } of [zooKeeper, raftMeta])
    expect(await sendFourLetterWord(fourLetterAddress, "stmk\0\0\0\0\0\0\0\x22")).toBe("34");
});

test("mntr uses ZooKeeper's names", async () => {
  const getMntrNames = async ({ fourLetterAddress }) =>
    Object.keys(parseResponseFields(await sendWordWithJavaClient(fourLetterAddress, "mntr"), "\t"));
  const sharedNames = (await getMntrNames(raftMeta)).filter(
    (name) => !RAFT_META_ONLY_FIELDS.has(name.slice("zk_".length)),
  );
  expect(sharedNames).toContain("zk_znode_count");
  expect(await getMntrNames(zooKeeper)).toEqual(expect.arrayContaining(sharedNames));
});

test("/commands has every command that ZooKeeper lists", async () => {
  const getCommandLinks = async ({ adminAddress }) =>
    (await sendHttpRequest(adminAddress, "/commands")).text.match(/\/commands\/\w+/g);
  const zooKeeperLinks = await getCommandLinks(zooKeeper);
  expect(zooKeeperLinks).toContain("/commands/monitor");
  expect(await getCommandLinks(raftMeta)).toEqual(expect.arrayContaining(zooKeeperLinks));
});

test.each([
  "conf",
  "cons",
  "dump",
  "wchs",
  "wchc",
  "wchp",
  "dirs",
  "isro",
  "hash",
  "gtmk",
  "srvr",
  "stat",
  "mntr",
  "lsnp",
])("/commands/%s has ZooKeeper's fields, with the same types", async (name) => {
  const getFieldTypes = async ({ adminAddress }) => {
    const { server_stats: stats, ...response } = (
      await sendHttpRequest(adminAddress, `/commands/${name}`)
    ).json();
    const fields = Object.entries({ ...response, ...stats }).filter(
      ([field]) => !RAFT_META_ONLY_FIELDS.has(field),
    );
    return Object.fromEntries(
      fields.map(([field, value]) => [field, field === "command" ? value : typeof value]),
    );
  };
  expect(await getFieldTypes(zooKeeper)).toMatchObject(await getFieldTypes(raftMeta));
});
