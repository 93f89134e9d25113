import { existsSync, mkdirSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { get as httpGet, type IncomingMessage } from "node:http";
import { get as httpsGet } from "node:https";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { stringify } from "smol-toml";
import { assertDefined } from "../../../src/common/assert.ts";
import type { PortBlock } from "./ports.ts";
import { type ProcessResult, Program, type ProgramOptions } from "./program.ts";

/** Config keys as nested objects, such as `{ raft_config: { learner: true } }`. `undefined` removes a key. */
export interface Settings {
  readonly [key: string]: unknown;
}

const isTable = (value: unknown): value is Settings => value?.constructor === Object;

function mergeSettings(base: Settings, patch: Settings): Settings {
  const patched = Object.entries(patch).map(([key, value]) => {
    const baseValue = base[key];
    return [key, isTable(baseValue) && isTable(value) ? mergeSettings(baseValue, value) : value];
  });
  return { ...base, ...Object.fromEntries(patched) };
}

/** One node's directory, ports and config file, and its `meta` process while that runs. */
export class NodeProcess {
  readonly id: number;
  readonly directory: string;
  readonly configFile: string;
  readonly dataDirectory: string;
  readonly logDirectory: string;
  /** Each is `127.0.0.1:port`. The four-letter port is disabled until `four_letter.address` is set to it. */
  adminAddress = "";
  grpcAddress = "";
  raftAddress = "";
  fourLetterAddress = "";
  isPaused = false;
  #settings: Settings = {};
  readonly #programs: Program[] = [];

  constructor(id: number, directory: string, ports: PortBlock["ports"]) {
    this.id = id;
    this.directory = directory;
    this.configFile = join(directory, "meta.toml");
    this.dataDirectory = join(directory, "data");
    this.logDirectory = join(directory, "logs");
    mkdirSync(directory, { recursive: true });
    this.configure({ log_dir: this.logDirectory, raft_config: { id, raft_dir: this.dataDirectory } });
    this.usePorts(ports);
  }

  /** Rewrites the config file, for the next start or SIGHUP. */
  configure(patch: Settings): this {
    this.#settings = mergeSettings(this.#settings, patch);
    writeFileSync(this.configFile, stringify(this.#settings));
    return this;
  }

  get adminPort(): number {
    return this.ports[0];
  }

  get grpcPort(): number {
    return this.ports[1];
  }

  get raftPort(): number {
    return this.ports[2];
  }

  get ports(): PortBlock["ports"] {
    const parsePort = (address: string) => Number(address.split(":")[1]);
    return [
      parsePort(this.adminAddress),
      parsePort(this.grpcAddress),
      parsePort(this.raftAddress),
      parsePort(this.fourLetterAddress),
    ];
  }

  usePorts([adminPort, grpcPort, raftPort, fourLetterPort]: PortBlock["ports"]): this {
    this.adminAddress = `127.0.0.1:${adminPort}`;
    this.grpcAddress = `127.0.0.1:${grpcPort}`;
    this.raftAddress = `127.0.0.1:${raftPort}`;
    this.fourLetterAddress = `127.0.0.1:${fourLetterPort}`;
    return this.configure({
      admin_api_address: this.adminAddress,
      grpc_api_address: this.grpcAddress,
      raft_config: { raft_api_port: raftPort },
    });
  }

  /** The most recently started process. */
  get program(): Program {
    return assertDefined(this.#programs.at(-1), `a process of node ${this.id}`);
  }

  get isRunning(): boolean {
    return this.#programs.at(-1)?.isRunning ?? false;
  }

  /** Returns immediately. Wait for readiness afterwards, or for `program.exited` if the start is expected to fail. */
  start(flags: readonly (string | number)[] = [], options: ProgramOptions = {}): this {
    if (this.isRunning) throw new Error(`node ${this.id} is already running`);
    this.isPaused = false;
    this.#programs.push(
      new Program("meta", ["-c", this.configFile, ...flags], { cwd: this.directory, ...options }),
    );
    return this;
  }

  async waitUntilReady(): Promise<this> {
    await this.program.waitWhileRunning(`node ${this.id} to be ready`, async () => {
      const { status, body } = await this.get("/v1/ready");
      if (status !== 200) throw new Error(body);
      return true;
    });
    return this;
  }

  /** Waits until /v1/ready returns 503 with a body that matches `reason`, and returns the body. */
  waitUntilNotReady(reason = /./): Promise<string> {
    return this.program.waitWhileRunning(`node ${this.id} not to be ready because of ${reason}`, async () => {
      const { status, body } = await this.get("/v1/ready");
      if (status === 503 && reason.test(body)) return body;
      throw new Error(`${status} ${body}`);
    });
  }

  /** Sends SIGTERM, and fails unless the node exits with 0. */
  async stop(): Promise<ProcessResult> {
    this.program.signal("SIGTERM");
    const result = await this.program.exited;
    if (result.code !== 0) throw new Error(`node ${this.id} exited with ${result.code}:\n${result.stderr}`);
    return result;
  }

  async kill(): Promise<void> {
    await this.#programs.at(-1)?.kill();
  }

  async restart(): Promise<this> {
    await this.stop();
    return this.start().waitUntilReady();
  }

  pause(): void {
    this.program.signal("SIGSTOP");
    this.isPaused = true;
  }

  resume(): void {
    this.program.signal("SIGCONT");
    this.isPaused = false;
  }

  /** Kills the process and deletes `dataDirectory`. */
  async wipe(): Promise<void> {
    await this.kill();
    rmSync(this.dataDirectory, { recursive: true, force: true });
  }

  /** Sends a GET to the admin port, without credentials or certificate verification. */
  async get(path: string): Promise<{ status: number | undefined; body: string }> {
    const [sendGet, scheme] = this.#settings.admin_tls_server_cert ? [httpsGet, "https"] : [httpGet, "http"];
    const options = { agent: false, rejectUnauthorized: false, signal: AbortSignal.timeout(30_000) };
    const response = await new Promise<IncomingMessage>((resolve, reject) => {
      sendGet(`${scheme}://${this.adminAddress}${path}`, options, resolve).on("error", reject);
    });
    return { status: response.statusCode, body: await text(response) };
  }

  async getJson(path: string) {
    const { status, body } = await this.get(path);
    if (status !== 200) throw new Error(`${path} on node ${this.id}: ${status} ${body}`);
    return JSON.parse(body);
  }

  /** Writes through this node's admin port. The client library might fail over to another member. */
  async put(key: string, value: string): Promise<void> {
    const response = await fetch(`http://${this.adminAddress}/v1/kv/${key}`, { method: "PUT", body: value });
    const body = await response.text();
    if (!response.ok) throw new Error(`put ${key} on node ${this.id}: ${response.status} ${body}`);
  }

  /** Makes a linearizable read through this node's admin port. */
  async read(key: string): Promise<string | undefined> {
    const response = await fetch(`http://${this.adminAddress}/v1/kv/${key}`);
    const body = await response.text();
    if (response.ok) return body;
    if (response.status === 404) return undefined;
    throw new Error(`get ${key} on node ${this.id}: ${response.status} ${body}`);
  }

  getStatus() {
    return this.getJson("/v1/cluster/status");
  }

  /** Returns this node's view of the committed membership, such as `{ 1: "voter", 7: "learner" }`. */
  async getRoles(): Promise<Record<number, string>> {
    const { members } = await this.getJson("/v1/cluster/membership");
    return Object.fromEntries(members.map(({ id, role }: { id: number; role: string }) => [id, role]));
  }

  /** Returns the concatenated contents of the log files. */
  readLogs(): string {
    const names = existsSync(this.logDirectory) ? readdirSync(this.logDirectory).sort() : [];
    return names.map((name) => readFileSync(join(this.logDirectory, name), "utf8")).join("");
  }

  /** Returns the process output and the last log lines, to print when a test fails. */
  formatDiagnostics(): string {
    const lastLines = this.readLogs().split("\n").slice(-40).join("\n");
    return `--- node ${this.id}\n${this.#programs.map((program) => program.output).join("")}${lastLines}`;
  }
}
