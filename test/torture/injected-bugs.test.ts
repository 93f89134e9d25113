import { beforeAll, describe, expect, test } from "vitest";
import { checkHistory } from "../../scripts/torture/checks/check-history.ts";
import { ClientDriver } from "../../scripts/torture/drivers/client-driver.ts";
import { Recorder } from "../../scripts/torture/recorder.ts";
import { MetaError } from "../../src/client/index.ts";
import { Random } from "../simulation/fakes/random.ts";
import { openPinnedClient, createSharedCluster } from "../support/faults/operator.ts";

describe("in a history from real nodes, the checks detect", () => {
  const cluster = createSharedCluster();
  beforeAll(async () => {
    await cluster.bootstrap(1);
    await cluster.add(2, { raft_config: { learner: true } });
  });

  /** Records correct calls, and expects no violation. */
  async function recordValidHistory(directory: string) {
    const meta = await openPinnedClient(cluster.node(1));
    const driver = new ClientDriver("correct", meta);
    const recorder = new Recorder(directory);
    const random = new Random(1);
    await Promise.all(Array.from({ length: 8 }, () => recorder.makeRandomCall(driver, random)));
    const findViolations = async () => {
      await recorder.readCounter(meta.list(`${recorder.counterDirectory}/`));
      return checkHistory(recorder.history);
    };
    expect(await findViolations()).toEqual([]);
    return { meta, driver, recorder, findViolations };
  }

  test("a write that is applied twice, although its caller received OUTCOME_UNKNOWN", async () => {
    const { meta, recorder, findViolations } = await recordValidHistory("twice");
    const repeatingDriver = new ClientDriver("repeating", meta);
    const increment = repeatingDriver.increment.bind(repeatingDriver);
    repeatingDriver.increment = async (...keys) => {
      await increment(...keys);
      await increment(...keys);
      throw new MetaError("OUTCOME_UNKNOWN", "injected");
    };
    await recorder.increment(repeatingDriver);
    expect(await findViolations()).toEqual([expect.stringContaining("increments made the counter")]);
  });

  test("a local read from a partitioned member", async () => {
    const { driver, recorder, findViolations } = await recordValidHistory("stale");
    const staleClient = await openPinnedClient(cluster.node(2));
    const getMany = staleClient.getMany.bind(staleClient);
    staleClient.getMany = (keys) => getMany(keys, { local: true });

    cluster.partition([cluster.node(2)]);
    await recorder.transact(driver, 0, {
      reads: [],
      expected: {},
      writes: { [recorder.getGroupKeys(0)[0]]: "new" },
    });
    expect(await recorder.read(new ClientDriver("stale", staleClient), 0)).toBe(true);
    expect(await findViolations()).toEqual([expect.stringMatching(/not linearizable.*"client":"stale"/)]);
  });
});
