import { expect, test } from "vitest";
import { PageWriter } from "../../src/pipeline/page.ts";
import { advanceTime, ScriptedCluster } from "./scripted-cluster.ts";

const createPosition = (index) => ({ clusterId: "first", epoch: 0, index });

function createPage(keys, through?) {
  const writer = new PageWriter();
  for (const key of keys) writer.add(key, { seq: 1, value: Buffer.from("value") });
  return { kind: "page", page: writer.finish(through) };
}

async function startWatch() {
  const { cluster, meta } = await ScriptedCluster.start();
  const watchEvents = [];
  void (async () => {
    for await (const { type, key = type, position } of meta.watch(""))
      watchEvents.push(position ? `${key}@${position}` : key);
  })();
  const getLatestWatchRequest = () => cluster.requests.findLast(({ kind }) => kind === "watch");
  const sendResponses = (...responses) =>
    responses.forEach((response) => cluster.respond(getLatestWatchRequest(), response));
  const reconnect = async () => {
    cluster.disconnect();
    await advanceTime(200);
    return getLatestWatchRequest().watch;
  };
  return { watchEvents, sendResponses, reconnect };
}

test("a watch that reconnects within a transaction neither repeats nor misses an event", async () => {
  const { watchEvents, sendResponses, reconnect } = await startWatch();
  sendResponses(
    { kind: "started", started: createPosition(5) },
    createPage(["a"], 6),
    { kind: "progress", progress: 8 },
    createPage(["b", "c", "d"]),
  );
  expect((await reconnect()).after).toEqual(createPosition(8));
  sendResponses({ kind: "started", started: createPosition(8) }, createPage(["b"], 9), createPage(["c"]));
  expect((await reconnect()).after).toEqual(createPosition(9));
  sendResponses({ kind: "started", started: createPosition(9) }, createPage(["c", "d", "e"], 10));
  await advanceTime(1);
  expect(watchEvents).toEqual(["a@first:0:6", "b", "c", "d", "e@first:0:10"]);
});

test("a watch that reconnects within a resync restarts the resync", async () => {
  const { watchEvents, sendResponses, reconnect } = await startWatch();
  sendResponses(
    { kind: "started", started: createPosition(5) },
    { kind: "resync", resync: createPosition(20) },
    createPage(["a", "b"]),
  );
  expect(await reconnect()).toMatchObject({ after: null, initial: true });
  sendResponses({ kind: "resync", resync: createPosition(21) }, createPage(["a", "b"]), createPage([], 21));
  expect((await reconnect()).after).toEqual(createPosition(21));
  expect(watchEvents).toEqual(["resync", "a", "resync", "a", "b@first:0:21"]);
});
