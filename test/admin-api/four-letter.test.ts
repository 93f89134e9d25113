import { once } from "node:events";
import { connect } from "node:net";
import { text } from "node:stream/consumers";
import * as fc from "fast-check";
import { expect, onTestFinished, test } from "vitest";
import { MAX_REQUEST_BYTES, parseFourLetterRequest } from "../../src/admin-api/four-letter-request.ts";
import { parseAddress } from "../../src/common/address.ts";
import { WATCH_LIMITS, WatchHub } from "../../src/node/watches/watch-hub.ts";
import { keyFromText, getSingleKeyRange } from "../../src/protocol/key.ts";
import { parseResponseFields, sendFourLetterWord, sendHttpRequest } from "../support/admin-http.ts";
import { startAdminPorts } from "./open-ports.ts";

function openPortsWithWatches(keys: string[]) {
  const watches = new WatchHub({ ...WATCH_LIMITS, open: keys.length });
  const subscriber = {
    owner: { user: "", address: "192.0.2.1" },
    encode: () => [],
    onReady() {},
    onEnd() {},
  };
  for (const key of keys) watches.watch({ ...subscriber, range: getSingleKeyRange(keyFromText(key)) });
  return startAdminPorts({ getNode: () => ({ watches, getStatus: () => undefined }) });
}

test("during start-up, ruok succeeds, and the srvr and mntr output parses and reports that the node is not serving", async () => {
  const { fourLetter } = await startAdminPorts();
  expect(await sendFourLetterWord(fourLetter, "ruok")).toBe("imok");
  expect(await sendFourLetterWord(fourLetter, "isro")).toBe("null");
  const server = await sendFourLetterWord(fourLetter, "srvr\n");
  expect(server).toMatch(/^([^:\n]+: .+\n)+$/);
  expect(server).toMatch(/Quorum: no\n.*not currently serving requests: starting/);
  expect(server).not.toContain("Mode");
  const monitor = await sendFourLetterWord(fourLetter, "mntr\r\n");
  expect(monitor).toMatch(/^(zk_\w+\t.+\n)+$/);
  expect(parseResponseFields(monitor, "\t")).toMatchObject({
    zk_server_state: "unknown",
    zk_ready: "0",
    zk_has_quorum: "0",
  });
});

test("a command that arrives one character at a time receives a response, and the server closes the connection", async () => {
  const { fourLetter } = await startAdminPorts();
  const socket = connect({ ...parseAddress(fourLetter), noDelay: true });
  for (const character of "\r\nRuok") {
    socket.write(character);
    // A round trip on another connection gives the server time to read this character.
    await sendFourLetterWord(fourLetter, "ruok");
  }
  expect(await text(socket)).toBe("imok");
});

test("only whitelisted commands run, and a misspelled whitelist is an error", async () => {
  const { fourLetter } = await startAdminPorts({ whitelist: [" RUOK"] });
  expect(await sendFourLetterWord(fourLetter, "ruok")).toBe("imok");
  expect(await sendFourLetterWord(fourLetter, "stat")).toBe(
    "stat is not executed because it is not in the whitelist.\n",
  );
  expect(await sendFourLetterWord(fourLetter, "GET / HTTP/1.1\r\n\r\n")).toContain(
    "only these four-letter commands",
  );
  await expect(startAdminPorts({ whitelist: ["mtnr"] })).rejects.toThrow(/"mtnr".*mntr/);
});

test("if users are configured, no command exposes keys or clients, or modifies state", async () => {
  const { fourLetter } = await startAdminPorts({
    users: [{ name: "root", password: "x", admin: true, read: [], write: [] }],
  });
  for (const commandName of [
    "stat",
    "cons",
    "conf",
    "envi",
    "dump",
    "wchc",
    "wchp",
    "hash",
    "crst",
    "srst",
    "stmk 2",
  ]) {
    expect(await sendFourLetterWord(fourLetter, commandName)).toContain("requires a login");
  }
  expect(await sendFourLetterWord(fourLetter, "gtmk")).toBe("0");
});

test("the trace mask is set by ZooKeeper's eight bytes, by a number or by kinds", async () => {
  const { fourLetter, admin } = await startAdminPorts();
  expect(await sendFourLetterWord(fourLetter, "stmk\0\0\0\0\0\0\x01\x32")).toBe("306");
  expect(await sendFourLetterWord(fourLetter, "stmk 0x40\r\n")).toBe("64");
  expect((await sendHttpRequest(admin, "/commands/stmk?traceMask=Write,read")).json()).toMatchObject({
    tracemask: 6,
  });
  for (const invalidRequest of ["stmk", "stmk\n", "stmk -1\n", "stmk writes\n", "stmk\x7f1234567"]) {
    expect(await sendFourLetterWord(fourLetter, invalidRequest)).toContain("traceMask must be");
  }
  expect(await sendFourLetterWord(fourLetter, "gtmk")).toBe("6");
});

test("with 100,000 watches open, the dumps are truncated with a notice, and the summary is exact", async () => {
  const { fourLetter, admin } = await openPortsWithWatches(
    Array.from({ length: 100_000 }, (_, index) => `key/${index}`),
  );
  expect(await sendFourLetterWord(fourLetter, "wchs")).toBe(
    "1 connections watching 100000 paths\nTotal watches:100000\n",
  );
  for (const commandName of ["wchc", "wchp"]) {
    const dump = await sendFourLetterWord(fourLetter, commandName);
    expect(dump.match(/key\//g)).toHaveLength(1000);
    expect(dump).toContain("only the first 1000");
    expect((await sendHttpRequest(admin, `/commands/${commandName}`)).json().truncated).toBe(true);
  }
});

test("a key cannot inject a line or a terminal escape sequence into a dump", async () => {
  const { fourLetter } = await openPortsWithWatches(["a\nMode: leader\x1b[2J\u009b", "__proto__"]);
  expect(await sendFourLetterWord(fourLetter, "wchp")).toBe(
    "a\\nMode: leader\\u001b[2J\\u009b\n\t192.0.2.1\n__proto__\n\t192.0.2.1\n\n",
  );
});

test("idle connections at the connection limit do not block a health check", async () => {
  const { fourLetter } = await startAdminPorts();
  const idleSockets = Array.from({ length: 256 }, () => connect(parseAddress(fourLetter)).resume());
  onTestFinished(() => idleSockets.forEach((socket) => socket.destroy()));
  const firstClose = Promise.race(idleSockets.map((socket) => once(socket, "close")));
  await Promise.all(idleSockets.map((socket) => once(socket, "connect")));
  expect(await sendFourLetterWord(fourLetter, "ruok")).toBe("imok");
  await firstClose;
});

test("parsing finishes at the size limit or the end of input, and more bytes never change a parsed command", async () => {
  const start = fc.constantFrom("", "stmk", "stmk ", " \n", "ruo", "\ufeff");
  const bytes = fc.uint8Array({ maxLength: 2 * MAX_REQUEST_BYTES, size: "max" });
  const property = fc.property(start, bytes, fc.nat(20), (head, tail, prefixLength) => {
    const input = Buffer.concat([Buffer.from(head), tail]);
    const finalResult = parseFourLetterRequest(input, true);
    expect(finalResult).toBeDefined();
    if (input.length >= MAX_REQUEST_BYTES) expect(parseFourLetterRequest(input, false)).toEqual(finalResult);
    const prefixResult = parseFourLetterRequest(input.subarray(0, prefixLength), false);
    if (prefixResult && /^[a-z]{4}$/.test(prefixResult.commandName))
      expect(prefixResult).toEqual(finalResult);
  });
  await fc.assert(property, { seed: 4, numRuns: 2000 });
});
