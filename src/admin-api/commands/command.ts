import type { NodeApi } from "../../node/interfaces/api.ts";
import type { NodeStatus } from "../../node/interfaces/status.ts";
import type { AdminContext } from "../context.ts";

/** The input of a command. `currentNode` and `status` are undefined while the node starts. */
export interface CommandContext extends AdminContext {
  readonly currentNode: NodeApi | undefined;
  readonly status: NodeStatus | undefined;
  /** Only `set_trace_mask` takes an argument. */
  readonly argument: string | undefined;
}

export interface CommandOutput {
  readonly json: object;
  /** Formats `json` as ZooKeeper's plain text. */
  readonly formatText: () => string;
}

interface CommandMetadata {
  /** ZooKeeper's long name. */
  readonly name: string;
  readonly shortName?: string;
  readonly help: string;
  readonly level: "status" | "admin" | "control";
}

export interface AdminCommand extends CommandMetadata {
  /** Whether the four-letter port serves this command, under `shortName`. */
  readonly isFourLetterCommand: boolean;
  run(context: CommandContext): Promise<CommandOutput>;
}

interface CommandDefinition<Result> extends CommandMetadata {
  execute(context: CommandContext): Result | Promise<Result>;
  /** If defined, the four-letter port serves the command. Receives only the JSON result, so the two formats agree. */
  formatText?(result: Result): string;
}

export function defineCommand<Result extends object>(definition: CommandDefinition<Result>): AdminCommand {
  return {
    ...definition,
    isFourLetterCommand: definition.formatText !== undefined,
    async run(context) {
      const result = await definition.execute(context);
      return { json: result, formatText: () => definition.formatText?.(result) ?? "" };
    },
  };
}

export function createCommandContext(context: AdminContext, argument: string | undefined): CommandContext {
  const currentNode = context.getNode();
  return { ...context, currentNode, status: currentNode?.getStatus(), argument };
}
