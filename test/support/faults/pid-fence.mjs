// A fence command: `pid-fence.mjs DIRECTORY ID...` exits with 0 only if none of the nodes has a live process. Appends
// the result to DIRECTORY/fence-results, and then delays its exit while DIRECTORY/pause-fence exists.
import { appendFileSync, existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import process from "node:process";
import { setTimeout as sleep } from "node:timers/promises";

const [directory, ...ids] = process.argv.slice(2);

function hasExited(id) {
  try {
    process.kill(Number(readFileSync(join(directory, `pid-${id}`), "utf8")), 0);
    return false;
  } catch (error) {
    return error.code === "ESRCH";
  }
}

const haveExited = ids.every(hasExited);
appendFileSync(join(directory, "fence-results"), `${ids.join(",")} ${haveExited ? "exited" : "running"}\n`);
while (existsSync(join(directory, "pause-fence"))) await sleep(20);
process.exitCode = haveExited ? 0 : 1;
