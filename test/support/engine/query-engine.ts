import { type ChildProcess, spawn } from "node:child_process";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { existsSync, mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { createInterface } from "node:readline";
import type { Readable } from "node:stream";
import { stringify } from "smol-toml";
import { reservePorts } from "../processes/ports.ts";
import { PROJECT_DIRECTORY } from "../processes/program.ts";

/** `npm run install:engine` creates this environment. */
const PYTHON = join(PROJECT_DIRECTORY, ".cache/engine/bin/python");
const TENANT = "acme";

export interface StatementOutcome {
  readonly durationMs: number;
  readonly rows?: unknown[][];
  readonly error?: string;
}

export interface EngineOptions {
  readonly endpoints: readonly string[];
  /** Engines that share this directory and a meta service see the same tables. */
  readonly directory: string;
}

export const isEngineInstalled = (): boolean => existsSync(PYTHON);

/** One process of databend-query with one SQL session. Wait for each call before making the next. */
export class QueryEngine implements AsyncDisposable {
  readonly #child: ChildProcess;
  readonly #exited: Promise<unknown>;
  readonly #responses: AsyncIterator<string, undefined>;
  #output = "";

  static async start({ endpoints, directory }: EngineOptions): Promise<QueryEngine> {
    const portBlock = await reservePorts();
    const [flight, discovery, admin, metric] = portBlock.ports.map((port) => `127.0.0.1:${port}`);
    const processId = randomUUID().replaceAll("-", "");
    const configFile = join(directory, `${processId}.toml`);
    const config = {
      query: {
        // Each process needs its own `tenant_id`. The sessions still share TENANT.
        tenant_id: `process_${processId}`,
        cluster_id: "bendpy",
        warehouse_id: "warehouse",
        flight_api_address: flight,
        discovery_address: discovery,
        admin_api_address: admin,
        metric_api_address: metric,
      },
      log: { file: { on: false } },
      meta: { endpoints, username: "root", password: "xxx" },
      storage: { type: "fs", allow_insecure: true, fs: { data_path: join(directory, "storage") } },
    };
    mkdirSync(directory, { recursive: true });
    writeFileSync(configFile, stringify(config));
    const engine = new QueryEngine(configFile, directory);
    void engine.#exited.then(() => portBlock.release());
    await engine.query("SELECT 1");
    return engine;
  }

  private constructor(configFile: string, directory: string) {
    const child = spawn(PYTHON, [join(import.meta.dirname, "engine.py"), configFile, TENANT], {
      cwd: directory,
      stdio: ["pipe", "pipe", "pipe", "pipe"],
    });
    for (const stream of [child.stdout, child.stderr]) stream.on("data", (text) => (this.#output += text));
    child.stdin.on("error", () => undefined);
    this.#child = child;
    this.#exited = once(child, "close");
    this.#responses = createInterface(child.stdio[3] as Readable)[Symbol.asyncIterator]();
  }

  /** Runs the statements in order, and continues after one that fails. */
  async tryStatements(statements: readonly string[]): Promise<StatementOutcome[]> {
    this.#child.stdin?.write(`${JSON.stringify(statements)}\n`);
    const { value: line } = await this.#responses.next();
    if (line === undefined) throw new Error(`the query engine exited:\n${this.#output}`);
    return JSON.parse(line) as StatementOutcome[];
  }

  /** Throws if any statement failed. */
  async runStatements(statements: readonly string[]): Promise<StatementOutcome[]> {
    const outcomes = await this.tryStatements(statements);
    const index = outcomes.findIndex(({ error }) => error !== undefined);
    if (index >= 0) throw new Error(`statement ${index} (${statements[index]}): ${outcomes[index]?.error}`);
    return outcomes;
  }

  /** Returns the rows of the last statement. */
  async query(...statements: string[]): Promise<unknown[][]> {
    return (await this.runStatements(statements)).at(-1)?.rows ?? [];
  }

  async [Symbol.asyncDispose](): Promise<void> {
    this.#child.kill("SIGKILL");
    await this.#exited;
  }
}
