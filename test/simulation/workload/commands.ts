import { type Command, type Lifetime, createSingleOperationCommand } from "../../../src/protocol/commands.ts";
import { keyFromText } from "../../../src/protocol/key.ts";

export function put(key: string, value: string, extras: Lifetime & { ifSeq?: bigint } = {}): Command {
  return createSingleOperationCommand({
    kind: "put",
    key: keyFromText(key),
    value: Buffer.from(value),
    ...extras,
  });
}

export function remove(key: string): Command {
  return createSingleOperationCommand({ kind: "delete", key: keyFromText(key) });
}

export function increment(key: string): Command {
  return createSingleOperationCommand({ kind: "increment", key: keyFromText(key), delta: 1n, floor: 0n });
}

export function acquire(name: string, lease: number, permits = 1): Command {
  return { kind: "acquire", key: keyFromText(name), lease, permits, value: Buffer.alloc(0), wait: true };
}
