import { createServer, type Socket } from "node:net";
import type { HostPort } from "../common/address.ts";
import { MetaError, getErrorMessage } from "../common/errors.ts";
import { keepNewestConnections } from "../transport/admission/connection-limit.ts";
import { listen } from "../transport/listen.ts";
import type { ListeningPort } from "./admin-port.ts";
import { createCommandContext } from "./commands/command.ts";
import { COMMANDS } from "./commands/index.ts";
import { formatLines } from "./commands/text.ts";
import type { AdminContext } from "./context.ts";
import { MAX_REQUEST_BYTES, parseFourLetterRequest, type FourLetterRequest } from "./four-letter-request.ts";
import { authorizeCaller } from "./authorize-request.ts";

export interface FourLetterOptions {
  readonly address: HostPort;
  /** The names of the enabled commands, or `*` for all. */
  readonly whitelist: readonly string[];
}

const FOUR_LETTER_COMMANDS = new Map(
  COMMANDS.filter((command) => command.isFourLetterCommand).map((command) => [command.shortName, command]),
);

const MAX_CONNECTIONS = 256;
/** Covers the request and the response. Long enough to type a command into telnet. */
const CONNECTION_TIMEOUT_MS = 60_000;

/** ZooKeeper's plain-text port: one command and one response per connection. */
export async function startFourLetterPort(
  context: AdminContext,
  options: FourLetterOptions,
): Promise<ListeningPort> {
  const enabledCommands = parseWhitelist(options.whitelist);
  // `nc` and ZooKeeper's client half-close the connection before they read the response.
  const server = createServer({ allowHalfOpen: true }, (socket) => {
    serveConnection(socket, (request) =>
      handleRequest(context, enabledCommands, request, socket.remoteAddress ?? ""),
    );
  });
  const sockets = keepNewestConnections(server, MAX_CONNECTIONS);
  return {
    address: await listen(server, options.address, "four_letter.address"),
    close: () => {
      for (const socket of sockets) socket.destroy();
      return new Promise((resolve) => server.close(() => resolve()));
    },
  };
}

function parseWhitelist(whitelist: readonly string[]): Set<string | undefined> {
  const commandNames = whitelist.map((commandName) => commandName.trim().toLowerCase());
  const unknownName = commandNames.find(
    (commandName) => commandName !== "*" && !FOUR_LETTER_COMMANDS.has(commandName),
  );
  if (unknownName === undefined)
    return new Set(commandNames.includes("*") ? FOUR_LETTER_COMMANDS.keys() : commandNames);
  throw new MetaError(
    "INVALID_CONFIG",
    `four_letter.whitelist holds ${JSON.stringify(unknownName)}, which is not a four-letter command. Use "*", or any of ${formatCommandNames()}.`,
  );
}

function serveConnection(
  socket: Socket,
  handleRequest: (request: FourLetterRequest) => Promise<string>,
): void {
  const timer = setTimeout(() => socket.destroy(), CONNECTION_TIMEOUT_MS);
  let received: Buffer | undefined = Buffer.alloc(0);
  // Keep reading after the command: closing with an unread line ending would reset the connection and lose the
  // response.
  const onChunk = (chunk: Buffer, isFinal: boolean) => {
    if (!received) return;
    received = Buffer.concat([received, chunk.subarray(0, MAX_REQUEST_BYTES)]);
    const request = parseFourLetterRequest(received, isFinal);
    if (!request) return;
    received = undefined;
    void handleRequest(request)
      .catch((error: unknown) =>
        formatLines(`${request.commandName} is not executed because ${getErrorMessage(error)}`),
      )
      .then((text) => socket.end(text));
  };
  socket
    .on("data", (chunk: Buffer) => onChunk(chunk, false))
    .on("end", () => onChunk(Buffer.alloc(0), true))
    .on("error", () => socket.destroy())
    .on("close", () => clearTimeout(timer));
}

async function handleRequest(
  context: AdminContext,
  enabledCommands: ReadonlySet<string | undefined>,
  { commandName, argument }: FourLetterRequest,
  address: string,
): Promise<string> {
  // A TCP health check connects without sending a command.
  if (commandName === "") return "";
  const command = FOUR_LETTER_COMMANDS.get(commandName);
  if (!command)
    return formatLines(`This port accepts only these four-letter commands: ${formatCommandNames()}.`);
  if (!enabledCommands.has(commandName))
    return formatLines(`${commandName} is not executed because it is not in the whitelist.`);
  if (command.level !== "status") {
    if (context.access.hasUsers) {
      return formatLines(
        `${commandName} is not executed because it requires a login. Use /commands/${commandName} on the admin port.`,
      );
    }
    authorizeCaller(
      context.access.authenticateAnonymous(address),
      command.level,
      `${commandName} ${argument ?? ""}`.trim(),
    );
  }
  return (await command.run(createCommandContext(context, argument))).formatText();
}

function formatCommandNames(): string {
  return [...FOUR_LETTER_COMMANDS.keys()].join(", ");
}
