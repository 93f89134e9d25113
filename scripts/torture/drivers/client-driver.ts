import { type MetaClient, op, when } from "../../../src/client/index.ts";
import type { Transaction, TransactionResult } from "../history.ts";
import { type Change, type Driver, zipValues } from "./driver.ts";

/** Uses the client library, and so the pipelined service. */
export class ClientDriver implements Driver {
  readonly name: string;
  readonly meta: MetaClient;

  constructor(name: string, meta: MetaClient) {
    this.name = name;
    this.meta = meta;
  }

  async transact({ reads, expected, writes }: Transaction): Promise<TransactionResult> {
    const extractValues = (records: readonly unknown[]) =>
      zipValues(
        reads,
        records.map((record) => (record as { value?: Buffer } | undefined)?.value),
      );
    if (Object.keys(writes).length === 0)
      return { succeeded: true, values: extractValues(await this.meta.getMany(reads)) };

    const gets = reads.map((key) => op.get(key));
    const changes = Object.entries(writes).map(([key, value]) =>
      value === null ? op.delete(key) : op.put(key, value),
    );
    const { succeeded, results } = await this.meta.transaction({
      if: Object.entries(expected).map(([key, value]) =>
        value === null ? when.absent(key) : when.value(key, "==", value),
      ),
      then: [...gets, ...changes],
      else: gets,
    });
    return { succeeded, values: extractValues(results) };
  }

  async increment(counterKey: string, receiptKey: string): Promise<number> {
    const { results } = await this.meta.transaction({
      then: [op.put(receiptKey, ""), op.increment(counterKey)],
    });
    return Number(results[1]);
  }

  async *watch(directory: string): AsyncIterable<Change> {
    for await (const event of this.meta.watch(`${directory}/`, { initial: true, timeoutMs: Infinity })) {
      if (event.type === "delete")
        throw new Error(`${this.name} received a delete event for ${event.key}, which no client deleted`);
      yield event.type === "resync" ? "resync" : { key: event.key, value: event.value.toString() };
    }
  }

  close(): Promise<void> {
    return this.meta.close();
  }
}
