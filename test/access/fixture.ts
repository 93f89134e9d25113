import { randomBytes } from "node:crypto";
import { pino } from "pino";
import { AccessControl, type AccessSettings } from "../../src/access/access-control.ts";
import type { UserSettings } from "../../src/access/account.ts";

export const LOOPBACK = "127.0.0.1";
export const OTHER_HOST = "192.0.2.1";

export const appUser: UserSettings = {
  name: "app",
  password: "app-password",
  admin: false,
  read: ["app/", "shared/"],
  write: ["app/", "inbox/"],
};
export const adminUser: UserSettings = {
  name: "ops",
  password: "ops-password",
  admin: true,
  read: [],
  write: [],
};

export const getCredentials = (user: UserSettings) => ({
  username: user.name,
  password: user.password ?? "",
});

export const createAccessSettings = (...users: UserSettings[]): AccessSettings => ({
  allowUnauthenticated: false,
  users,
});

export function createAccessControl(settings: AccessSettings, key = randomBytes(32)) {
  const log: string[] = [];
  return { access: new AccessControl(settings, key, pino({}, { write: (line) => log.push(line) })), log };
}
