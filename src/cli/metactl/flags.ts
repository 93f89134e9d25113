import { InvalidArgumentError, Option, type Command } from "commander";
import { formatAddress, parseAddress } from "../../common/address.ts";
import { MetaError, getErrorMessage } from "../../common/errors.ts";
import { readSecretFile, readTextFile } from "../../common/text-file.ts";

export interface ConnectionFlags {
  readonly user?: string;
  readonly password?: string;
  readonly passwordFile?: string;
  readonly ca?: string;
  readonly tls?: boolean;
  readonly timeout: number;
}

export interface ClientPortFlags extends ConnectionFlags {
  readonly grpcApiAddress: string;
}

export interface AdminPortFlags extends ConnectionFlags {
  readonly adminApiAddress: string;
}

export interface JsonFlag {
  readonly json?: boolean;
}

/** Adds the flags of `ClientPortFlags`. */
export function addClientPortOptions(command: Command): Command {
  return addConnectionOptions(
    command.option("--grpc-api-address <host:port>", "the client port of any member", "127.0.0.1:9191"),
    10_000,
  );
}

/** Adds the flags of `AdminPortFlags`. */
export function addAdminPortOptions(command: Command, defaultAddress = "127.0.0.1:28002"): Command {
  return addConnectionOptions(
    command.option("--admin-api-address <host:port>", "the admin port of a member", defaultAddress),
    // A membership change waits for new voters to catch up.
    120_000,
  );
}

export function createJsonOption(): Option {
  return new Option("--json", "print JSON");
}

function addConnectionOptions(command: Command, timeoutMs: number): Command {
  const options = [
    new Option("--user <name>", "the user name (default: root)").env("METACTL_USER"),
    new Option("--password <password>", "the password; visible in the process list").env("METACTL_PASSWORD"),
    new Option("--password-file <file>", "a file that holds the password; overrides --password"),
    new Option("--ca <file>", "use TLS, and trust the CA in this PEM file").env("METACTL_CA"),
    new Option("--tls", "use TLS, and trust the default CAs"),
    new Option("--timeout <ms>", "the response timeout").argParser(parseTimeout).default(timeoutMs),
  ];
  for (const option of options) command.addOption(option.helpGroup("Connection:"));
  return command;
}

/** A commander argument parser, for ids, counts and versions. */
export function parseNonNegativeInteger(text: string): number {
  const number = /^\d+$/.test(text.trim()) ? Number(text) : NaN;
  if (!Number.isSafeInteger(number))
    throw new InvalidArgumentError("Give a non-negative integer, such as 3.");
  return number;
}

/** Parses `ID[,ID]`, for a flag that may be repeated. */
export function parseIds(text: string, previous: readonly number[] = []): number[] {
  return [...previous, ...text.split(",").map(parseNonNegativeInteger)];
}

/** Splits `A=B`. `example` is shown in the error message. */
export function splitAtEquals(text: string, example: string): [string, string] {
  const separatorIndex = text.indexOf("=");
  if (separatorIndex < 0) throw new InvalidArgumentError(`Write it as ${example}.`);
  return [text.slice(0, separatorIndex), text.slice(separatorIndex + 1)];
}

/** Parses `ID=HOST:PORT`. */
export function parseNode(text: string): { id: number; endpoint: string } {
  const [id, address] = splitAtEquals(text, "4=host:28103");
  try {
    return { id: parseNonNegativeInteger(id), endpoint: formatAddress(parseAddress(address)) };
  } catch (error) {
    throw new InvalidArgumentError(getErrorMessage(error));
  }
}

function parseTimeout(text: string): number {
  const timeoutMs = parseNonNegativeInteger(text);
  if (timeoutMs < 1 || timeoutMs > 86_400_000)
    throw new InvalidArgumentError("Give from 1 to 86400000 milliseconds.");
  return timeoutMs;
}

/** Returns `undefined` if neither a user nor a password was given. */
export function getCredentials(flags: ConnectionFlags): { username: string; password: string } | undefined {
  const password =
    flags.passwordFile === undefined ? flags.password : readSecretFile(flags.passwordFile, "--password-file");
  if (flags.user === undefined && password === undefined) return undefined;
  return { username: flags.user ?? "root", password: password ?? "" };
}

/** Returns `undefined` for a plaintext connection. */
export function getTlsOptions(flags: ConnectionFlags): { ca: Buffer | undefined } | undefined {
  if (!flags.ca) return flags.tls ? { ca: undefined } : undefined;
  const pem = readTextFile(flags.ca, "--ca");
  if (!pem.includes("-----BEGIN CERTIFICATE-----")) {
    throw new MetaError("INVALID_ARGUMENT", `${flags.ca} holds no certificate. Give --ca a PEM file.`);
  }
  return { ca: Buffer.from(pem) };
}

/** The error for a server that did not respond at all. */
export function unreachableError(addressFlag: string, address: string, reason: string): MetaError {
  return new MetaError(
    "UNAVAILABLE",
    `no response from ${address} (${reason}).\n` +
      `Check that the node runs, that ${addressFlag} is the address of the correct port, and that --ca or --tls is given ` +
      "if, and only if, the port uses TLS.",
  );
}
