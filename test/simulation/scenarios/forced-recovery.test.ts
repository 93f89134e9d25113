import { expect } from "vitest";
import { keyFromText } from "../../../src/protocol/key.ts";
import { put } from "../workload/commands.ts";
import { getAlarmKinds, scenario, SHORT_LOG } from "./scenario.ts";

for (const kind of ["voter", "learner", "removed node"]) {
  scenario(
    `an operator recovers from a ${kind}, which becomes the only member`,
    { voters: 4, ...SHORT_LOG },
    async (cluster, a, b, c, d) => {
      const learner = cluster.addMachine(5, { learner: true });
      await cluster.start(learner);
      await cluster.writeFillerKeys(a);
      await cluster.leave(d, a);
      await cluster.runFor(3000);
      const survivor = { voter: c, learner, "removed node": d }[kind]!;
      for (const machine of cluster.machines) if (machine !== survivor) machine.crash();
      await cluster.runFor(3000);

      expect((await cluster.recover(survivor, [survivor])).value?.done).toBe(true);
      for (let restart = 0; restart < 2; restart++) {
        await cluster.commit(survivor, put("k", `${restart}`));
        expect(cluster.membership.members).toMatchObject([{ id: survivor.id, role: "voter" }]);
        survivor.crash();
        await cluster.start(survivor);
      }
      expect(Object.keys(await cluster.readAll(survivor))).toHaveLength(21);
    },
  );
}

scenario(
  "a dry run compares the survivors, and the recovery continues from the most complete log",
  { voters: 5 },
  async (cluster, a, b, c, d, e) => {
    cluster.isolate(d);
    await cluster.commit(e, put("k", "v"));
    for (const machine of [a, b, c]) machine.crash();
    cluster.heal();
    await cluster.runFor(3000);

    const { value: report } = await cluster.recover(d, [d, e], true);
    expect(report).toMatchObject({ survivors: [{ id: 5 }, { id: 4 }], dropped: [1, 2, 3], done: false });
    expect(report?.possibleLoss).toContain("is lost, even if it was acknowledged");
    await cluster.expectNoWrites(d, e);

    await cluster.recover(d, [d, e]);
    expect(await cluster.readAll(d)).toEqual({ k: "v" });
    expect(cluster.getMemberIds()).toEqual([4, 5]);
  },
);

scenario("a cluster that has a leader is not recovered by force", { voters: 3 }, async (cluster, a, b) => {
  expect((await cluster.recover(b, [b])).error).toBe("CHANGE_REFUSED");
  expect(cluster.membership.epoch).toBe(0);
});

scenario(
  "a new epoch issues higher seqs than the old epoch, and the discarded writes are quarantined",
  { voters: 3 },
  async (cluster, a, b, c) => {
    cluster.isolate(c);
    await cluster.commit(a, put("left out", "v"));
    const oldSeq = a.node!.state.get(keyFromText("left out"))!.seq;
    a.crash();
    b.crash();
    await cluster.runFor(3000);
    await cluster.recover(c, [c]);
    await cluster.commit(c, put("k", "v"));
    expect(c.node!.state.get(keyFromText("k"))!.seq).toBeGreaterThan(oldSeq + 2 ** 31);

    cluster.heal();
    await cluster.start(a, b);
    expect(await cluster.readAll(a)).toEqual({ k: "v" });
    expect(getAlarmKinds(a)).toContain("writesSetAside");
  },
);

scenario(
  "after a forced recovery on a minority, the old majority joins the new epoch when the partition heals",
  { voters: 5 },
  async (cluster, a, b, c, d, e) => {
    cluster.isolate(d, e);
    await cluster.commit(a, put("majority", "v"));
    await cluster.runFor(5000);
    cluster.checks.consensus.allowsSplitBrain = true;
    await cluster.recover(d, [d, e]);
    await cluster.commit(d, put("minority", "v"));

    cluster.heal();
    await cluster.waitForConvergence();
    for (const machine of cluster.machines) expect(await cluster.readAll(machine)).toEqual({ minority: "v" });
    expect(getAlarmKinds(a)).toContain("writesSetAside");
  },
);

scenario(
  "a forced recovery reuses no term in which the lost nodes elected a leader",
  { voters: 3 },
  async (cluster, a, b, c) => {
    cluster.isolate(c);
    await cluster.elect(b);
    const { term } = b.getStatus();
    a.crash();
    b.crash();
    await cluster.runFor(3000);
    await cluster.recover(c, [c]);
    expect(c.directory.entries.find(({ membership }) => membership?.epoch)?.term).toBeGreaterThan(term);
  },
);

scenario("a forced recovery does not re-add a removed node", { voters: 4 }, async (cluster, a, b, c, d) => {
  await cluster.leave(d, a);
  await cluster.runFor(3000);
  a.crash();
  b.crash();
  await cluster.runFor(3000);
  await cluster.recover(c, [c]);
  await cluster.runFor(10_000);
  expect(d.getStatus().phase).toBe("removed");
  expect(cluster.membership.members).toMatchObject([{ id: c.id }]);

  d.crash();
  await cluster.start(d);
  expect(cluster.getMemberIds()).toEqual([c.id, d.id]);
});

scenario(
  "if a node to keep is unknown to the survivor, the error names the node on which to run the recovery",
  { voters: 5 },
  async (cluster, a, b, c, d, e) => {
    e.crash();
    const f = cluster.addMachine(6);
    await cluster.start(f);
    for (const machine of [a, b, c, d]) machine.crash();
    e.start();
    await cluster.runFor(5000);

    const response = e.sendRequest((node) => node.recover([e.id, f.id], false, "test"));
    expect(await cluster.waitForResult(response.catch(({ message }) => message))).toMatch(
      /knows no member 6.*most complete log. If that is node 5, omit 6/,
    );
    expect((await cluster.recover(f, [e, f])).value?.done).toBe(true);
  },
);
