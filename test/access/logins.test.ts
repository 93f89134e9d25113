import { randomBytes } from "node:crypto";
import { mkdtempSync, rmSync, statSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { expect, onTestFinished, test, vi } from "vitest";
import { hashPassword } from "../../src/access/password-hash.ts";
import { loadTokenKey, TOKEN_LIFETIME_MS } from "../../src/access/tokens.ts";
import {
  createAccessControl,
  appUser,
  getCredentials,
  LOOPBACK,
  adminUser,
  OTHER_HOST,
  createAccessSettings,
} from "./fixture.ts";

const root = { username: "root", password: "xxx" };
const getResultCode = (loginResult: Promise<unknown>) =>
  loginResult.then(
    () => "OK",
    (error) => error.code,
  );

test("without users only loopback callers are accepted, even with a token, and the error names the setting", async () => {
  const { access } = createAccessControl(createAccessSettings());
  const token = await access.login(LOOPBACK, root, "first");

  for (const address of ["127.0.0.1", "127.8.0.1", "::1", "::ffff:127.0.0.1"]) {
    expect(access.authenticateWithToken(address, token, "second").author).toEqual({ user: "", address });
  }
  for (const address of [OTHER_HOST, "::ffff:192.0.2.1", "2001:db8::1", "127::1", "unknown"]) {
    expect(() => access.authenticateAnonymous(address)).toThrow(/allow_unauthenticated = true/);
    expect(() => access.authenticateWithToken(address, token, "second")).toThrow(
      /allow_unauthenticated = true/,
    );
    await expect(access.login(address, root, "first")).rejects.toThrow(/allow_unauthenticated = true/);
    await expect(access.authenticateWithPassword(address, root)).rejects.toThrow(
      /allow_unauthenticated = true/,
    );
  }
  await expect(access.login(LOOPBACK, { ...root, username: "other" }, "first")).rejects.toThrow(
    /log in as root/,
  );
});

test("allow_unauthenticated accepts remote callers on a node without users, until a reload disables it", () => {
  const { access } = createAccessControl({ allowUnauthenticated: true, users: [] });
  const caller = access.authenticateAnonymous(OTHER_HOST);
  caller.checkAdmin("act");

  access.reload(createAccessSettings());

  expect(() => caller.checkAdmin("act")).toThrow(/Log in again/);
  expect(() => access.authenticateAnonymous(OTHER_HOST)).toThrow(/only its own host/);
});

test("once users are configured every caller needs credentials, and earlier tokens are invalid", async () => {
  const { access } = createAccessControl(createAccessSettings());
  const token = await access.login(LOOPBACK, root, "first");

  access.reload({ allowUnauthenticated: true, users: [appUser] });

  expect(() => access.authenticateAnonymous(LOOPBACK)).toThrow(/Give a user name/);
  expect(() => access.authenticateWithToken(LOOPBACK, token, "second")).toThrow(/invalid/);
  const attempts = [root, { username: "", password: "" }, getCredentials(appUser)].map((credentials) =>
    access.login(LOOPBACK, credentials, "first"),
  );
  expect(await Promise.all(attempts.map(getResultCode))).toEqual([
    "UNAUTHENTICATED",
    "UNAUTHENTICATED",
    "OK",
  ]);
});

test("a hash is salted and matches only its own password, also with many concurrent callers", async () => {
  const [passwordHash, secondHash] = await Promise.all([hashPassword("pässword"), hashPassword("pässword")]);
  const { access } = createAccessControl(
    createAccessSettings({ ...appUser, password: undefined, passwordHash }),
  );
  const attemptLogin = (address, password) =>
    getResultCode(access.authenticateWithPassword(address, { username: "app", password }));

  expect(secondHash).not.toBe(passwordHash);
  expect(await attemptLogin(OTHER_HOST, passwordHash)).toBe("UNAUTHENTICATED");
  const concurrentAttempts = Array.from({ length: 200 }, () =>
    attemptLogin(LOOPBACK, "pässword".normalize("NFD")),
  );
  expect(new Set(await Promise.all(concurrentAttempts))).toEqual(new Set(["OK"]));
  expect(await attemptLogin(LOOPBACK, "password")).toBe("UNAUTHENTICATED");
});

test("concurrent wrong-password attempts are rejected without a password check, while logins from other addresses succeed", async () => {
  const { access, log } = createAccessControl(createAccessSettings(appUser));
  const tryPassword = (password) =>
    getResultCode(access.login(OTHER_HOST, { username: "app", password }, "first"));

  const wrongAttempts = Array.from({ length: 100 }, (_, index) => tryPassword(`guess-${index}`));
  const correctAttempt = tryPassword(appUser.password);

  expect(await correctAttempt).toBe("OVERLOADED");
  expect(await getResultCode(access.login(LOOPBACK, getCredentials(appUser), "first"))).toBe("OK");
  expect(await Promise.all(wrongAttempts.slice(0, 2))).toEqual(["UNAUTHENTICATED", "UNAUTHENTICATED"]);
  expect(log).toHaveLength(1);
  expect(log[0]).not.toContain("guess-");
});

test("a token stays valid across a restart, and is invalid if expired, modified or verified with another node's key", async () => {
  const key = randomBytes(32);
  const token = await createAccessControl(createAccessSettings(appUser, adminUser), key).access.login(
    OTHER_HOST,
    getCredentials(appUser),
    "first",
  );
  const { access } = createAccessControl(createAccessSettings(appUser, adminUser), key);
  const [expiry, name, signature] = token.split(".");

  expect(access.authenticateWithToken(OTHER_HOST, Buffer.from(token), "second").description).toBe(
    `app at ${OTHER_HOST}`,
  );
  const tokenWithAdminName = `${expiry}.${Buffer.from("ops").toString("base64url")}.${signature}`;
  for (const forgedToken of [
    tokenWithAdminName,
    `${Number(expiry) + 1}.${name}.${signature}`,
    "",
    token.slice(0, -1),
  ]) {
    expect(() => access.authenticateWithToken(OTHER_HOST, forgedToken, "second")).toThrow(/invalid/);
  }
  expect(() =>
    createAccessControl(createAccessSettings(appUser)).access.authenticateWithToken(
      OTHER_HOST,
      token,
      "second",
    ),
  ).toThrow(/invalid/);

  vi.setSystemTime(Date.now() + TOKEN_LIFETIME_MS);
  onTestFinished(() => void vi.useRealTimers());
  expect(() => access.authenticateWithToken(OTHER_HOST, token, "second")).toThrow(/expired/);
});

test("a token does not expire on the connection that obtained it, but is revoked there too", async () => {
  const { access } = createAccessControl(createAccessSettings(appUser));
  const token = await access.login(OTHER_HOST, getCredentials(appUser), "first");
  vi.setSystemTime(Date.now() + 1000 * TOKEN_LIFETIME_MS);
  onTestFinished(() => void vi.useRealTimers());

  expect(access.authenticateWithToken(OTHER_HOST, token, "first").author.user).toBe("app");
  expect(() => access.authenticateWithToken(OTHER_HOST, token, "second")).toThrow(/expired/);
  expect(() => access.authenticateWithToken(OTHER_HOST, token.replace(/first$/, "second"), "second")).toThrow(
    /invalid/,
  );

  access.reload(createAccessSettings({ ...appUser, read: ["other/"] }));
  expect(() => access.authenticateWithToken(OTHER_HOST, token, "first")).toThrow(/invalid/);
});

test.each([
  ["a new password", [{ ...appUser, password: "new" }]],
  ["fewer prefixes", [{ ...appUser, read: ["app/"] }]],
  ["removal", []],
])("%s revokes the tokens and streams of that user only", async (_, changedUsers) => {
  const { access } = createAccessControl(createAccessSettings(appUser, adminUser));
  const [appToken, adminToken] = await Promise.all(
    [appUser, adminUser].map((user) => access.login(LOOPBACK, getCredentials(user), "first")),
  );
  const revocations: string[] = [];
  const [appCaller, adminCaller] = [appToken, adminToken].map((token) =>
    access.authenticateWithToken(LOOPBACK, token, "second"),
  );
  for (const caller of [appCaller, adminCaller])
    caller.onRevoked((error) => revocations.push(`${caller.author.user} ${error.code}`));
  appCaller.onRevoked(() => revocations.push("a stream that had closed"))();

  access.reload(createAccessSettings(...changedUsers, { ...adminUser }));

  expect(revocations).toEqual(["app UNAUTHENTICATED"]);
  expect(() => appCaller.checkRead("app/k")).toThrow(/Log in again/);
  expect(() => access.authenticateWithToken(LOOPBACK, appToken, "second")).toThrow(/invalid/);
  expect(access.authenticateWithToken(LOOPBACK, adminToken, "second").isAdmin).toBe(true);
});

test("a login that overlaps a reload is verified against the new settings", async () => {
  const { access } = createAccessControl(createAccessSettings(appUser, adminUser));
  const logins = [appUser, adminUser].map((user) =>
    getResultCode(access.login(LOOPBACK, getCredentials(user), "first")),
  );

  access.reload(createAccessSettings({ ...appUser, read: [] }, { ...adminUser, password: "new" }));

  expect(await Promise.all(logins)).toEqual(["OK", "UNAUTHENTICATED"]);
});

test.each([
  [[appUser, appUser], /appears twice/],
  [[{ ...appUser, name: "" }], /has no name/],
  [[{ ...appUser, name: "a:b" }], /colon/],
  [[{ ...appUser, password: "" }], /has no password/],
  [[{ ...appUser, passwordHash: "x" }], /both/],
  [[{ ...appUser, password: undefined, passwordHash: "not-a-hash" }], /metactl hash-password/],
])("invalid users are rejected and change nothing (%#)", async (users, message) => {
  const { access } = createAccessControl(createAccessSettings(adminUser));

  expect(() => access.reload(createAccessSettings(...users))).toThrow(message);
  expect(await getResultCode(access.login(LOOPBACK, getCredentials(adminUser), "first"))).toBe("OK");
});

test("the token key has mode 0600, is reused, and is regenerated if truncated", async () => {
  const directory = mkdtempSync(join(tmpdir(), "meta-token-"));
  onTestFinished(() => rmSync(directory, { recursive: true }));
  const file = join(directory, "token-key");

  const key = await loadTokenKey(file);
  expect(statSync(file).mode & 0o777).toBe(0o600);
  expect(await loadTokenKey(file)).toEqual(key);

  writeFileSync(file, "");
  expect(await loadTokenKey(file)).toHaveLength(32);
});
