import { expect } from "vitest";
import { put } from "../workload/commands.ts";
import { getAlarmKinds, RECOVER_MODE, scenario, ScenarioCluster } from "./scenario.ts";

for (const fault of ["wipeDirectory", "corruptDirectory"] as const) {
  scenario(
    `a voter does not vote after ${fault === "wipeDirectory" ? "a wipe" : "corruption"}, so a write that only one other voter has stored survives`,
    { voters: 3 },
    async (cluster, a, b, c) => {
      const { incarnation } = b.directory.identity;
      cluster.isolate(c);
      await cluster.commit(a, put("k", "v"));
      b[fault]();
      a.crash();
      cluster.heal();
      b.start();
      await cluster.runFor(10_000);
      await cluster.expectNoWrites(b, c);

      await cluster.start(a, b, c);
      expect(await cluster.readAll(b)).toMatchObject({ k: "v" });
      expect(b.directory.identity.incarnation).not.toBe(incarnation);
      expect(cluster.getMemberIds()).toEqual([1, 2, 3]);
    },
  );
}

scenario(
  "a wiped node with `single` and no join list rejoins the cluster that contacts it",
  { voters: 3 },
  async (cluster, a, b) => {
    await cluster.commit(a, put("k", "v"));
    a.wipeDirectory();
    a.settings = { ...a.settings, join: [] };
    await cluster.start(a);
    expect(await cluster.readAll(a)).toEqual({ k: "v" });
    expect(a.directory.identity.clusterId).toBe(b.directory.identity.clusterId);
  },
);

scenario(
  "two wiped nodes never bootstrap a cluster while the third node is unreachable",
  { voters: 3 },
  async (cluster, a, b, c) => {
    cluster.isolate(c);
    for (const machine of [a, b]) {
      machine.wipeDirectory();
      machine.start();
    }
    await cluster.runFor(30_000);
    for (const machine of [a, b]) expect(machine.getStatus()).toMatchObject({ phase: "founding", term: 0 });
  },
);

scenario(
  "two wiped voters of five both rejoin in recover mode",
  { voters: 5, ...RECOVER_MODE },
  async (cluster, a, b, c) => {
    b.wipeDirectory();
    c.wipeDirectory();
    await cluster.start(b, c);
    expect(cluster.getMemberIds()).toEqual([1, 2, 3, 4, 5]);
  },
);

scenario(
  "another cluster's member on a member's address affects neither cluster",
  { voters: 3 },
  async (cluster, a, b, c) => {
    const otherCluster = new ScenarioCluster(cluster.simulation, {}, cluster.network);
    const foreignMachine = otherCluster.addMachine(3, { single: true, addresses: { raft: "other:1" } });
    await otherCluster.start(foreignMachine);
    await otherCluster.commit(foreignMachine, put("theirs", "1"));
    await cluster.elect(b);
    await cluster.elect(a);

    c.crash();
    foreignMachine.changeAddress(c.address);
    await otherCluster.start(foreignMachine);
    const { term } = foreignMachine.getStatus();
    await cluster.commit(a, put("ours", "1"));
    await cluster.runFor(5000);
    expect(await cluster.readAll(b)).toEqual({ ours: "1" });
    expect(await otherCluster.readAll(foreignMachine)).toEqual({ theirs: "1" });
    expect(foreignMachine.getStatus().term).toBe(term);
    expect(getAlarmKinds(foreignMachine)).toContain("otherCluster");
  },
);

scenario("two members that swap addresses keep their identities", { voters: 3 }, async (cluster, a, b, c) => {
  const [addressOfB, addressOfC] = [b.address, c.address];
  b.changeAddress(addressOfC);
  c.changeAddress(addressOfB);
  await cluster.start(b, c);
  await cluster.commit(c, put("k", "v"));
  await cluster.waitUntil("the swap is recorded", () =>
    cluster.membership.members.every(
      ({ id, addresses }) => addresses.raft === cluster.machines[id - 1]!.address,
    ),
  );
  expect(cluster.getMemberIds()).toEqual([1, 2, 3]);
});

scenario(
  "the leader detects a directory that was replaced by an old copy, and the node rebuilds",
  { voters: 3 },
  async (cluster, a, b) => {
    const copy = { ...b.directory };
    await cluster.commit(a, put("k", "v"));
    await cluster.waitForConvergence();
    b.crash();
    b.directory = copy;

    await cluster.start(b);
    expect(b.directory.identity.incarnation).not.toBe(copy.identity.incarnation);
    expect(await cluster.readAll(b)).toEqual({ k: "v" });
  },
);

scenario(
  "a node on an old copy of its directory does not vote for a peer that knows of its reverted log",
  { voters: 3 },
  async (cluster, a, b, c) => {
    const copy = { ...b.directory };
    await cluster.commit(a, put("first", "1"));
    await cluster.runFor(2500);
    cluster.isolate(c);
    await cluster.commit(a, put("second", "2"));
    a.crash();
    b.crash();
    b.directory = copy;
    cluster.heal();
    b.start();
    await cluster.runFor(10_000);
    await cluster.expectNoWrites(b, c);
    expect(getAlarmKinds(b)).toContain("damaged");

    await cluster.start(a, b, c);
    expect(await cluster.readAll(b)).toMatchObject({ first: "1", second: "2" });
  },
);

scenario(
  "a peer remembers across its own restart that a node's log has reverted",
  { voters: 3 },
  async (cluster, a, b, c) => {
    const copy = { ...b.directory };
    await cluster.commit(a, put("k", "v"));
    await cluster.runFor(2500);
    await cluster.stop(c);
    a.crash();
    b.crash();
    b.directory = copy;
    b.start();
    c.start();
    await cluster.runFor(10_000);
    expect(getAlarmKinds(b)).toContain("damaged");
  },
);

scenario(
  "a node on an old copy of its directory that no peer detects receives the missing write from a peer",
  { voters: 3 },
  async (cluster, a, b, c) => {
    const copy = { ...b.directory };
    await cluster.commit(a, put("k", "v"));
    await cluster.waitUntil(
      "c has stored the write",
      () => c.directory.entries.length === a.directory.entries.length,
    );
    a.crash();
    b.crash();
    b.directory = copy;

    await cluster.start(b, c);
    expect(b.directory.identity.incarnation).toBe(copy.identity.incarnation);
    expect(await cluster.readAll(b)).toEqual({ k: "v" });
  },
);

scenario("a single node with a corrupt directory fails to start", { voters: 1 }, async (cluster, a) => {
  a.corruptDirectory();
  a.start();
  await cluster.waitUntil("the node exits", () => a.exitError);
  expect(a.exitError).toMatchObject({ code: "DATA_DAMAGED" });
});

scenario(
  "a wiped bootstrap node with `single` and no join list neither bootstraps nor votes while the only other copy of a write is down",
  { voters: 3 },
  async (cluster, a, b, c) => {
    cluster.isolate(c);
    await cluster.commit(a, put("k", "v"));
    a.wipeDirectory();
    a.settings = { ...a.settings, join: [] };
    b.crash();
    cluster.heal();
    a.start();
    await cluster.runFor(10_000);
    await cluster.expectNoWrites(a, c);
    expect(a.directory.identity.clusterId).toBe("");

    b.start();
    await cluster.waitUntil("node 1 is a member again", () => cluster.isMember(a));
    expect(cluster.getMemberIds("joining")).toEqual([a.id]);
    await cluster.waitForConvergence();
    expect(await cluster.readAll(a)).toMatchObject({ k: "v" });
  },
);
