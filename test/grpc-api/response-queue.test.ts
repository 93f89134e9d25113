import { Writable } from "node:stream";
import { setImmediate } from "node:timers/promises";
import { expect, test } from "vitest";
import { ResponseQueue } from "../../src/grpc-api/pipeline/response-queue.ts";

test("a queued response retains only its own bytes, not a pooled buffer", async () => {
  const writtenChunks = [];
  const responseQueue = new ResponseQueue(
    new Writable({ objectMode: true, write: (message) => writtenChunks.push(message) }),
    () => {},
  );
  const recipient = { id: 1, lastResponseNumber: 0 };
  responseQueue.send(recipient, { kind: "page", page: Buffer.from("page") });
  responseQueue.send(recipient, { kind: "results", results: Buffer.from("results") });
  responseQueue.send(recipient, {
    kind: "holders",
    holders: { holders: [{ token: 1, value: Buffer.from("me") }] },
  });
  await setImmediate();
  const [{ page }, { results }, { holders }] = writtenChunks[0].responses;
  const memory = [page, results, holders.holders[0].value].map(({ buffer }) =>
    Buffer.from(buffer).toString(),
  );
  expect(memory).toEqual(["page", "results", "me"]);
});
