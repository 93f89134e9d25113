/* eslint-disable @typescript-eslint/no-require-imports -- Only CommonJS can be loaded ahead of the launcher. */
/* global require */
// Preloaded into a node under test. Injects the faults that `FaultEnvironment` writes to FAULT_SETTINGS_FILE.
const fs = require("node:fs");
const { syncBuiltinESMExports } = require("node:module");
const { Socket } = require("node:net");
const { setInterval } = require("node:timers");
const { setTimeout: sleep } = require("node:timers/promises");
const { ClassicLevel } = require("classic-level");
const { ChainedBatch } = require("classic-level/chained-batch");

const POLL_INTERVAL_MS = 50;

// The fence command must not inherit this preload.
delete process.env.NODE_OPTIONS;

const readSettings = () => JSON.parse(fs.readFileSync(process.env.FAULT_SETTINGS_FILE, "utf8"));

function wrapMethod(owner, name, wrapper) {
  const original = owner[name];
  if (typeof original !== "function") throw new Error(`there is no ${name} to wrap`);
  owner[name] = function (...args) {
    return wrapper.call(this, (...originalArgs) => original.apply(this, originalArgs), ...args);
  };
}

wrapMethod(Socket.prototype, "connect", (connect, first, ...rest) => {
  // `net.connect` passes its arguments as one array.
  const options = Array.isArray(first) ? first[0] : first;
  const proxyPort = readSettings().proxyPorts[options.port];
  if (proxyPort !== undefined) options.port = proxyPort;
  return connect(first, ...rest);
});

// `Date.now` is called too often to read the file on each call.
let { clockOffsetMs } = readSettings();
setInterval(() => ({ clockOffsetMs } = readSettings()), POLL_INTERVAL_MS).unref();
wrapMethod(Date, "now", (now) => now() + clockOffsetMs);
// Applies the offset to `new Date()` too, so that it agrees with `Date.now()`.
globalThis.Date = new Proxy(Date, {
  construct: (date, args, target) => Reflect.construct(date, args.length > 0 ? args : [date.now()], target),
});

function getDiskState(path) {
  const { disk, diskPart } = readSettings();
  return diskPart === "all" || path.includes(`/${diskPart}/`) ? disk : "working";
}

async function writeWithDiskFault(path, write) {
  while (getDiskState(path) === "stalled") await sleep(POLL_INTERVAL_MS);
  if (getDiskState(path) === "full")
    throw Object.assign(new Error("ENOSPC: no space left on device"), { code: "ENOSPC" });
  return write();
}

function writeToStore(write, ...args) {
  return writeWithDiskFault((this.db ?? this).location, () => write(...args));
}

wrapMethod(ClassicLevel.prototype, "_put", writeToStore);
wrapMethod(ClassicLevel.prototype, "_batch", writeToStore);
wrapMethod(ChainedBatch.prototype, "_write", writeToStore);
wrapMethod(fs.promises, "open", (open, path, flags, mode) =>
  flags === "w" ? writeWithDiskFault(path, () => open(path, flags, mode)) : open(path, flags, mode),
);
wrapMethod(fs.promises, "statfs", async (statfs, path) => {
  const space = await statfs(path);
  return ["nearly full", "full"].includes(readSettings().disk) ? { ...space, bavail: 0, bfree: 0 } : space;
});
syncBuiltinESMExports();
