import { type ChildProcess, spawn } from "node:child_process";
import { dirname, join } from "node:path";
import { FatalConditionError, waitUntil } from "./wait-until.ts";

export const PROJECT_DIRECTORY = join(import.meta.dirname, "../../..");

export interface ProgramOptions {
  readonly cwd?: string;
  readonly env?: NodeJS.ProcessEnv;
  /** The complete standard input. */
  readonly input?: string | Buffer;
  /** A wrapper command that execs the program, such as `ip netns exec NAME`. */
  readonly prefix?: readonly string[];
  /** The directory of installed executables. Defaults to this project's `bin`. */
  readonly binDirectory?: string;
}

export interface ProcessResult {
  /** Null if a signal terminated the process. */
  readonly code: number | null;
  readonly stdout: string;
  readonly stderr: string;
}

/** A running `meta` or `metactl`, from the last `npm run build`. */
export class Program {
  readonly exited: Promise<ProcessResult>;
  stdout = "";
  stderr = "";
  isRunning = true;
  readonly #child: ChildProcess;

  constructor(name: "meta" | "metactl", args: readonly (string | number)[], options: ProgramOptions = {}) {
    const [command = "", ...rest] = [
      ...(options.prefix ?? []),
      options.binDirectory ? join(options.binDirectory, name) : join(PROJECT_DIRECTORY, "bin", `${name}.cjs`),
      ...args.map(String),
    ];
    const inheritedEnv = Object.entries(process.env).filter(([variable]) => !/^(META|KVSRV_)/.test(variable));
    const env = { ...Object.fromEntries(inheritedEnv), ...options.env };
    const preload = `--require=${JSON.stringify(join(import.meta.dirname, "end-with-parent.cjs"))}`;
    this.#child = spawn(command, rest, {
      cwd: options.cwd,
      env: {
        ...env,
        PATH: `${dirname(process.execPath)}:${env.PATH ?? ""}`,
        // Reduces the startup time by about 20%.
        NODE_COMPILE_CACHE: join(PROJECT_DIRECTORY, ".cache/node-compile"),
        NODE_OPTIONS: `${preload} ${env.NODE_OPTIONS ?? ""}`,
      },
      stdio: ["pipe", "pipe", "pipe", "ipc"],
    });
    this.#child.stdin?.on("error", () => undefined).end(options.input);
    this.#child.stdout?.setEncoding("utf8").on("data", (text) => (this.stdout += text));
    this.#child.stderr?.setEncoding("utf8").on("data", (text) => (this.stderr += text));
    this.#child.on("error", (error) => (this.stderr += error.message));
    this.exited = new Promise((resolve) => {
      this.#child.on("close", (code) => {
        this.isRunning = false;
        resolve({ code, stdout: this.stdout, stderr: this.stderr });
      });
    });
  }

  get pid(): number | undefined {
    return this.#child.pid;
  }

  /** The signal that terminated the process, if any. */
  get exitSignal(): NodeJS.Signals | null {
    return this.#child.signalCode;
  }

  get output(): string {
    return this.stdout + this.stderr;
  }

  signal(signal: NodeJS.Signals): void {
    this.#child.kill(signal);
  }

  kill(): Promise<ProcessResult> {
    this.signal("SIGKILL");
    return this.exited;
  }

  /** Like `waitUntil`, but throws as soon as the process has exited. */
  waitWhileRunning<T>(description: string, condition: () => T | Promise<T>): Promise<NonNullable<T>> {
    return waitUntil(description, () => {
      if (this.isRunning) return condition();
      throw new FatalConditionError(`the program exited while waiting for ${description}:\n${this.output}`);
    });
  }

  async waitForOutput(text: string): Promise<void> {
    await waitUntil(`the output "${text}"`, () => {
      if (this.output.includes(text)) return true;
      if (!this.isRunning)
        throw new FatalConditionError(`the program exited without printing "${text}":\n${this.output}`);
    });
  }
}
