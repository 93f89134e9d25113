import { execFile } from "node:child_process";
import { mkdtemp, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { promisify } from "node:util";
import type { Timing } from "../load.ts";
import type { Server, UnaryCall } from "../system.ts";
import { encodeGrpcBody } from "./raw-grpc.ts";

const CONNECTIONS = 4;

/** Returns the calls per second that h2load achieves by repeating `call`. */
export async function runH2load(
  server: Server,
  call: UnaryCall,
  concurrency: number,
  timing: Timing,
): Promise<number> {
  const directory = await mkdtemp(join(tmpdir(), "meta-h2load-"));
  try {
    const bodyFile = join(directory, "body");
    await writeFile(bodyFile, encodeGrpcBody(call.message));
    const headers = Object.entries({ "content-type": "application/grpc", te: "trailers" });
    const { stdout } = await promisify(execFile)("h2load", [
      ...["--clients", String(CONNECTIONS), "--max-concurrent-streams", String(concurrency / CONNECTIONS)],
      ...[
        "--warm-up-time",
        `${timing.warmUpMs}ms`,
        "--duration",
        `${timing.measureMs}ms`,
        "--data",
        bodyFile,
      ],
      ...headers.flatMap(([name, value]) => ["--header", `${name}: ${value}`]),
      `http://${server.address}${call.path}`,
    ]);
    const [, succeededCount, failedCount] = /(\d+) succeeded, (\d+) failed/.exec(stdout) ?? [];
    if (failedCount !== "0") throw new Error(`h2load had failures:\n${stdout}`);
    return (Number(succeededCount) * 1000) / timing.measureMs;
  } finally {
    await rm(directory, { recursive: true });
  }
}
