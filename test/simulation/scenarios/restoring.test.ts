import { expect } from "vitest";
import { LOG_START } from "../../../src/raft/entry.ts";
import { NO_MEMBERSHIP } from "../../../src/raft/membership.ts";
import type { Machine } from "../machine.ts";
import { put } from "../workload/commands.ts";
import { RECOVER_MODE, scenario } from "./scenario.ts";

function setBootstrapSource(machines: Machine[], kind: "restore" | "import"): void {
  const members = machines.map(({ id, settings: { addresses } }) => {
    return { id, incarnation: "", addresses, role: "voter", weight: 1, group: "" } as const;
  });
  for (const { directory } of machines) {
    directory.identity = { ...directory.identity, bootstrapSource: { kind, fingerprint: "backup" } };
    directory.checkpoint = { applied: LOG_START, membership: { ...NO_MEMBERSHIP, members } };
  }
}

scenario(
  "restored nodes never contact the original cluster in their join lists, even when they rebuild",
  { voters: 0 },
  async (cluster) => {
    let portAccessCount = 0;
    cluster.network.assignAddress("original:1", {
      name: "original",
      powered: true,
      get port() {
        return void portAccessCount++;
      },
    });
    const machines = [1, 2, 3].map((id) => cluster.addMachine(id, { join: ["original:1"] }));
    setBootstrapSource(machines, "restore");
    cluster.network.faults.latencyMs = 30;
    await cluster.start(...machines);
    await cluster.commit(machines[2]!, put("k", "v"));
    await cluster.waitForConvergence();

    expect(portAccessCount).toBe(0);
    machines[1]!.corruptDirectory();
    // Reset the count, because `refuseConnections` reads every host's `port` when a machine crashes.
    portAccessCount = 0;
    await cluster.start(...machines);
    cluster.isolate(machines[1]!);
    await cluster.runFor(10_000);
    expect(portAccessCount).toBe(0);
  },
);

scenario(
  "a restored node rejoins if a forced recovery removes it while it is rebuilding",
  { voters: 0 },
  async (cluster) => {
    const [a, b, c] = [cluster.addMachine(1), cluster.addMachine(2), cluster.addMachine(3)];
    setBootstrapSource([a, b, c], "restore");
    await cluster.start(a, b, c);
    await cluster.elect(a);
    const messages = cluster.network.holdPackets(({ to }) => to === c);
    c.corruptDirectory();
    c.start();
    await cluster.waitUntil("node 3 has reinitialized its directory", () => !c.directory.quarantineReason);
    b.crash();
    await cluster.waitUntil("the quorum is lost", () => !a.node?.leader);
    expect((await cluster.recover(a, [a])).value?.done).toBe(true);
    c.crash();
    messages.stopHolding();
    await cluster.start(a, c);
    await cluster.commit(c, put("k", "v"));
  },
);

for (const kind of ["restore", "import"] as const) {
  scenario(
    `directories created by ${kind} bootstrap a cluster in recover mode, although the bootstrap node restarts`,
    { voters: 0, ...RECOVER_MODE },
    async (cluster) => {
      const [a, b, c] = [cluster.addMachine(1), cluster.addMachine(2), cluster.addMachine(3)];
      setBootstrapSource([a, b, c], kind);
      for (const machine of [a, b, c]) machine.start();
      await cluster.waitUntil("the first entry is stored", () => a.directory.identity.clusterId !== "");
      a.crash();
      await cluster.start(a, b, c);
      await cluster.commit(c, put("k", "v"));
    },
  );
}
