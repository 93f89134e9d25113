import { expect, test } from "vitest";
import { getAdvertisedEndpoint } from "../../src/grpc-api/meta-service/advertised-endpoint.ts";

test.each([
  ["the advertise host", { raft: "m1:1", client: "public:2", advertised: "public:2" }, "public:2"],
  ["the Raft host", { raft: "m1:1", client: "m1:2" }, "m1:2"],
  ["the Raft host, for a port bound to one address", { raft: "m1:1", client: "10.0.0.1:2" }, "m1:2"],
  ["the Raft host, on loopback", { raft: "localhost:1", client: "127.0.0.1:2" }, "localhost:2"],
  ["the bound address, if Raft has another", { raft: "10.1.0.1:1", client: "10.0.0.1:2" }, "10.0.0.1:2"],
  ["the bound address, if Raft is on loopback", { raft: "localhost:1", client: "10.0.0.1:2" }, "10.0.0.1:2"],
  ["no endpoint, if other hosts cannot reach the port", { raft: "m1:1", client: "127.0.0.1:2" }, undefined],
  ["no endpoint, for a malformed address", { raft: "m 1", client: "m1:2" }, undefined],
  ["no endpoint, before the member has run", { raft: "m1:1" }, undefined],
])("Databend's clients are given %s", (_, addresses, expected) => {
  expect(getAdvertisedEndpoint(addresses)).toBe(expected);
});
