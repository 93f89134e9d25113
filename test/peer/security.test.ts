import { randomBytes } from "node:crypto";
import { expect, test } from "vitest";
import { PeerSecurity } from "../../src/peer/peer-security.ts";
import { createCertificateAuthority } from "../support/certificates.ts";
import { waitUntil } from "../support/processes/wait-until.ts";
import {
  sendHeartbeatsUntilReceived,
  LONG_TIMEOUT_MS,
  NO_CREDENTIALS,
  type Peer,
  route,
  startPeer,
  startProxy,
} from "./fixture.ts";

const OTHER_HOST = "192.0.2.1";
const NO_PROOF = Buffer.alloc(0);

const createChallenge = () => ({
  path: "/path",
  dialerNonce: randomBytes(32),
  listenerNonce: randomBytes(32),
});

const getCallOutcome = (from: Peer, address: string) =>
  from.network.call(address, {}, LONG_TIMEOUT_MS).then(
    () => "responded",
    (error) => `${error.code}: ${error.message}`,
  );

test("without credentials only loopback is accepted, and the error for other hosts shows the config to add", () => {
  const loopbackOnlySecurity = new PeerSecurity(NO_CREDENTIALS);
  const unauthenticatedSecurity = new PeerSecurity({ ...NO_CREDENTIALS, allowUnauthenticated: true });

  expect(loopbackOnlySecurity.verifyDialer("::ffff:127.0.0.1", createChallenge(), NO_PROOF)).toEqual(
    NO_PROOF,
  );
  expect(unauthenticatedSecurity.verifyDialer(OTHER_HOST, createChallenge(), NO_PROOF)).toEqual(NO_PROOF);
  for (const proof of [NO_PROOF, randomBytes(32)]) {
    expect(() => loopbackOnlySecurity.verifyDialer(OTHER_HOST, createChallenge(), proof)).toThrow(
      /raft_secret = .*allow_unauthenticated = true/s,
    );
  }
});

test.each([
  ["the same secret", { secret: "a" }, { secret: "a" }, /^responded/],
  ["an accepted secret", { secret: "old" }, { secret: "new", acceptedSecrets: ["old"] }, /^responded/],
  ["no secret, at a listener that is not strict", {}, { secret: "a", strict: false }, /^responded/],
  ["a secret, not strict, at a listener without one", { secret: "a", strict: false }, {}, /^responded/],
  ["another secret", { secret: "a" }, { secret: "b" }, /^UNAUTHENTICATED.*different values/],
  [
    "no secret, even on loopback",
    {},
    { secret: "a", allowUnauthenticated: true },
    /^UNAUTHENTICATED.*raft_secret = /s,
  ],
  ["a secret, at a listener that cannot prove it", { secret: "a" }, {}, /^UNAUTHENTICATED.*did not prove/],
])("a dialer with %s", async (_, dialer, listener, outcome) => {
  expect(await getCallOutcome(await startPeer(dialer), (await startPeer(listener)).address)).toMatch(outcome);
});

test("a caller without the secret can neither deliver a message nor pull a snapshot", async () => {
  const [a, b] = [await startPeer(), await startPeer({ secret: "a" })];
  a.network.send(b.address, route, { kind: "takeOver", term: 1 });

  await expect(a.network.pullSnapshot(b.address, route, 0)).rejects.toMatchObject({
    code: "UNAUTHENTICATED",
  });
  await waitUntil("the drop", () => a.network.traffic.getOutbound(route.to.id).droppedMessages === 1);
  expect(b.received).toEqual([]);
});

test("the secret is never sent", async () => {
  const secret = "correct-horse-battery-staple";
  const [a, b] = [await startPeer({ secret }), await startPeer({ secret })];
  const proxy = await startProxy(b.address);

  await a.network.call(proxy.address, "plaintext request", LONG_TIMEOUT_MS);

  const capturedBytes = Buffer.concat(proxy.capturedChunks);
  expect(capturedBytes.includes("plaintext request")).toBe(true);
  expect(capturedBytes.includes(secret)).toBe(false);
});

test("a proof is valid for one handshake, one method and one side only", () => {
  const security = new PeerSecurity({ ...NO_CREDENTIALS, secret: "a" });
  const challenge = createChallenge();
  const { proof, verifyListenerProof } = security.createDialerProof(challenge);
  const listenerProof = security.verifyDialer(OTHER_HOST, challenge, proof);
  verifyListenerProof(listenerProof);

  expect(() =>
    security.verifyDialer(OTHER_HOST, { ...challenge, listenerNonce: randomBytes(32) }, proof),
  ).toThrow();
  expect(() => security.verifyDialer(OTHER_HOST, { ...challenge, path: "/other" }, proof)).toThrow();
  expect(() =>
    security
      .createDialerProof({ ...challenge, dialerNonce: randomBytes(32) })
      .verifyListenerProof(listenerProof),
  ).toThrow();
  expect(() => verifyListenerProof(proof)).toThrow();
});

test("removing a secret closes the streams that were authenticated with it", async () => {
  const [a, b] = [
    await startPeer({ secret: "old" }),
    await startPeer({ secret: "new", acceptedSecrets: ["old"] }),
  ];
  await sendHeartbeatsUntilReceived(a, b);

  b.security.reload({ ...NO_CREDENTIALS, secret: "new" });
  await waitUntil("a rejected attempt", () => a.network.traffic.getOutbound(route.to.id).connectFailures > 0);

  a.security.reload({ ...NO_CREDENTIALS, secret: "new" });
  await sendHeartbeatsUntilReceived(a, b);
});

test("mutual TLS encrypts the traffic, and accepts only certificates of the cluster's CA", async () => {
  const [clusterCa, foreignCa] = [await createCertificateAuthority(), await createCertificateAuthority()];
  const [a, b] = [
    await startPeer({ tls: await clusterCa.issue() }),
    await startPeer({ tls: await clusterCa.issue() }),
  ];
  const proxy = await startProxy(b.address);

  await a.network.call(proxy.address, "encrypted request", LONG_TIMEOUT_MS);
  await sendHeartbeatsUntilReceived(a, b, `localhost:${b.port}`);
  expect(Buffer.concat(proxy.capturedChunks).includes("encrypted request")).toBe(false);
  expect(b.security.verifyDialer(OTHER_HOST, createChallenge(), NO_PROOF)).toEqual(NO_PROOF);

  const foreignPeer = await startPeer({ tls: { ...(await foreignCa.issue()), ca: clusterCa.ca } });
  const plaintextPeer = await startPeer();
  for (const other of [foreignPeer, plaintextPeer]) {
    expect(await getCallOutcome(other, b.address)).toMatch(/^UNAVAILABLE.*raft_tls/s);
    expect(await getCallOutcome(a, other.address)).toMatch(/^UNAVAILABLE.*raft_tls/s);
  }
});

test("a listener's certificate must name the host that was dialed, and can be reloaded while the port is open", async () => {
  const authority = await createCertificateAuthority();
  const wrongHostCertificate = await authority.issue(["elsewhere.test"]);
  const [a, b] = [
    await startPeer({ tls: await authority.issue() }),
    await startPeer({ tls: wrongHostCertificate }),
  ];
  expect(await getCallOutcome(a, b.address)).toMatch(/altnames/);

  await authority.issue(["127.0.0.1"], wrongHostCertificate);
  b.security.tls.reload();

  expect(await getCallOutcome(a, b.address)).toBe("responded");
});

test("TLS without a CA does not allow connections from remote hosts", async () => {
  const { cert, key } = await (await createCertificateAuthority()).issue();
  const { security } = await startPeer({ tls: { cert, key } });

  expect(() => security.verifyDialer(OTHER_HOST, createChallenge(), NO_PROOF)).toThrow(/only its own host/);
});

test("a dial fails if the secrets change during the handshake", async () => {
  const [a, b] = [await startPeer({ secret: "old" }), await startPeer({ secret: "old" })];
  const verifyOriginal = b.security.verifyDialer.bind(b.security);
  b.security.verifyDialer = (...challenge) => {
    a.security.reload({ ...NO_CREDENTIALS, secret: "new" });
    return verifyOriginal(...challenge);
  };

  expect(await getCallOutcome(a, b.address)).toMatch(/^UNAVAILABLE.*secrets changed/);
});
