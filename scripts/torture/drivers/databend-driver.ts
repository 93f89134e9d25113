import { setTimeout as sleep } from "node:timers/promises";
import { MetaConnection } from "../../../src/cli/metactl/meta-connection.ts";
import type { SeqV } from "../../../src/cli/metactl/seq-v.ts";
import { hasCode, MetaError } from "../../../src/common/errors.ts";
import type { Transaction, TransactionResult } from "../history.ts";
import { type Change, type Driver, zipValues } from "./driver.ts";

const WATCH_RETRY_DELAY_MS = 200;

interface Item {
  value?: SeqV;
}

interface TransactionReply {
  success: boolean;
  responses: { get?: Item; fetch_increase_u64?: { after: bigint } }[];
}

interface WatchResponse {
  event: { key: string; current?: SeqV } | null;
}

/** Uses Databend's MetaService on one member, and never retries a call. */
export class DatabendDriver implements Driver {
  readonly #connection: MetaConnection;
  readonly name: string;
  #isLoggedIn = false;
  #isClosed = false;

  constructor(name: string, address: string, timeoutMs: number) {
    this.name = name;
    this.#connection = new MetaConnection({ grpcApiAddress: address, timeout: timeoutMs });
  }

  async transact({ reads, expected, writes }: Transaction): Promise<TransactionResult> {
    const extractValues = (items: (Item | undefined)[]) =>
      zipValues(
        reads,
        items.map((item) => item?.value?.data),
      );
    if (Object.keys(writes).length === 0)
      return { succeeded: true, values: extractValues(await this.#read(reads)) };

    const gets = reads.map((key) => ({ get: { key } }));
    const changes = Object.entries(writes).map(([key, value]) =>
      value === null ? { delete: { key } } : { put: { key, value: Buffer.from(value) } },
    );
    const { success, responses } = await this.#write({
      condition: Object.entries(expected).map(([key, value]) =>
        value === null ? { key, seq: 0 } : { key, value: Buffer.from(value) },
      ),
      if_then: [...gets, ...changes],
      else_then: gets,
    });
    return { succeeded: success, values: extractValues(responses.map(({ get }) => get)) };
  }

  async increment(counterKey: string, receiptKey: string): Promise<number> {
    const { responses } = await this.#write({
      if_then: [{ put: { key: receiptKey } }, { fetch_increase_u64: { key: counterKey, delta: 1 } }],
    });
    return Number(responses[1]?.fetch_increase_u64?.after);
  }

  /** MetaService cannot resume a watch, so a broken stream is reopened with `initial_flush`. */
  async *watch(directory: string): AsyncIterable<Change> {
    const request = { key: `${directory}/`, key_end: `${directory}0`, initial_flush: true };
    while (!this.#isClosed) {
      try {
        await this.#connection.logIn();
        yield "resync";
        for await (const { event } of this.#connection.stream<WatchResponse>("Watch", request)) {
          if (!event) continue;
          if (!event.current)
            throw new Error(`${this.name} received a delete event for ${event.key}, which no client deleted`);
          yield { key: event.key, value: event.current.data.toString() };
        }
      } catch (error) {
        if (!(error instanceof MetaError)) throw error;
      }
      await sleep(WATCH_RETRY_DELAY_MS);
    }
  }

  close(): Promise<void> {
    this.#isClosed = true;
    this.#connection.client.close();
    return Promise.resolve();
  }

  #read(keys: readonly string[]): Promise<Item[]> {
    return this.#callWithLogin(() => {
      const request = { data: JSON.stringify({ MGetKV: { keys } }) };
      return Array.fromAsync(this.#connection.stream<Item>("KvReadV1", request));
    });
  }

  #write(request: object): Promise<TransactionReply> {
    return this.#callWithLogin(() => this.#connection.call("Transaction", request));
  }

  async #callWithLogin<Reply>(call: () => Promise<Reply>): Promise<Reply> {
    if (!this.#isLoggedIn) await this.#connection.logIn();
    this.#isLoggedIn = true;
    try {
      return await call();
    } catch (error) {
      // A member with an empty data directory no longer accepts the token.
      if (hasCode(error, "UNAUTHENTICATED")) this.#isLoggedIn = false;
      throw error;
    }
  }
}
