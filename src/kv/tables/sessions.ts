import { z } from "zod";
import { assertDefined } from "../../common/assert.ts";
import type { ErrorCode } from "../../common/errors.ts";
import { defineJsonObject } from "../../common/json-codec.ts";
import type { RetryId, WriteRequest } from "../../protocol/commands.ts";
import { LIMITS } from "../../protocol/limits.ts";
import { decodeResults } from "../../protocol/codec/result-codec.ts";
import type { CommandResult } from "../../protocol/results.ts";
import { CommandError } from "../command-errors.ts";
import type { LayeredRows } from "../mvcc/layered-rows.ts";
import {
  createCorruptionError,
  encodeJsonRow,
  parseJsonRow,
  getPayload,
  createRow,
} from "../mvcc/row-format.ts";
import { readNumberFromRowKey, getRowPrefixRange, encodeSortableNumber, TABLE } from "./row-keys.ts";
import { decodeStoredResults, encodeStoredResults, isRefusal } from "./stored-results.ts";
import type { StateCounters } from "./summary.ts";

/** The results of batches `firstPendingSequence` to `nextSequence - 1` are stored, one row per batch. */
interface Session {
  readonly id: number;
  readonly user: string;
  firstPendingSequence: number;
  nextSequence: number;
  resultBytes: number;
  lastUsedIndex: number;
}

export const sessionCodec = defineJsonObject<Session>({
  id: ["id", z.number()],
  user: ["user", z.string()],
  firstPendingSequence: ["answeredBelow", z.number()],
  nextSequence: ["next", z.number()],
  resultBytes: ["resultBytes", z.number()],
  lastUsedIndex: ["lastUsedIndex", z.number()],
});

const encodeSessionRowKey = (id: number): string => TABLE.sessions + encodeSortableNumber(id);
const encodeResultsRowKey = (id: number, number: number): string =>
  TABLE.sessionResults + encodeSortableNumber(id) + encodeSortableNumber(number);
const computeResultBytes = (row: Buffer): number => row.length + LIMITS.recordOverheadBytes;

/** Ensures that each client's batches are applied exactly once and in order. */
export class SessionTable {
  readonly #rows: LayeredRows;
  readonly #counters: StateCounters;
  /** Iterates in id order, also after a restart. */
  readonly #byId = new Map<number, Session>();
  #resultBytes = 0;

  constructor(rows: LayeredRows, counters: StateCounters) {
    this.#rows = rows;
    this.#counters = counters;
  }

  async load(): Promise<void> {
    await this.#rows.forEach(getRowPrefixRange(TABLE.sessions), (_, row) => {
      const session = parseJsonRow(sessionCodec, row);
      this.#byId.set(session.id, session);
      this.#resultBytes += session.resultBytes;
    });
  }

  get count(): number {
    return this.#byId.size;
  }

  open(user: string, index: number): number {
    if (this.#byId.size >= LIMITS.sessions) this.#evict((session) => -session.lastUsedIndex);
    const id = ++this.#counters.lastId;
    const session: Session = {
      id,
      user,
      firstPendingSequence: 1,
      nextSequence: 1,
      resultBytes: 0,
      lastUsedIndex: index,
    };
    this.#byId.set(id, session);
    this.#store(session);
    return id;
  }

  close(id: number, user: string): void {
    const session = this.#byId.get(id);
    if (session === undefined) return;
    if (session.user !== user) throw new CommandError("session_not_owned", id);
    this.#remove(session);
  }

  clear(): void {
    for (const session of this.#byId.values()) this.#remove(session);
  }

  /**
   * Returns the results for a duplicate or rejected batch, or `undefined` if the batch is next in its session and must
   * run. `resultCache` holds the results already decoded for this entry, so that many retries of a large batch share
   * one copy.
   */
  deduplicate(
    { author, commands }: WriteRequest,
    retry: RetryId,
    resultCache: Map<string, CommandResult[]>,
  ): CommandResult[] | undefined {
    const rejectAll = (code: ErrorCode, message: string) =>
      commands.map((): CommandResult => ({ kind: "refused", code, message }));
    const session = this.#byId.get(retry.session);
    if (session?.user !== author.user) {
      return rejectAll(
        "SESSION_EXPIRED",
        `session ${retry.session} has expired or was closed, so an earlier attempt at this write may or may not have been applied. Open a new session.`,
      );
    }
    const firstPendingSequence = Math.max(session.firstPendingSequence, retry.firstPendingSequence);
    if (retry.number < firstPendingSequence) {
      return rejectAll(
        "OUTCOME_UNKNOWN",
        `batch ${retry.number} was already acknowledged or abandoned by the client, so its results are not stored.`,
      );
    }
    if (retry.number < session.nextSequence) {
      const rowKey = encodeResultsRowKey(session.id, retry.number);
      const results =
        resultCache.get(rowKey) ?? decodeStoredResults(getPayload(this.#getResultsRow(rowKey)), commands);
      resultCache.set(rowKey, results);
      return results;
    }
    if (retry.number === Math.max(session.nextSequence, firstPendingSequence)) return undefined;
    return rejectAll(
      "UNAVAILABLE",
      `batch ${retry.number} arrived before an earlier batch of its session. Send the batches again in order.`,
    );
  }

  storeResults(retry: RetryId, results: readonly CommandResult[], index: number): void {
    const session = this.#byId.get(retry.session);
    // A command in the batch may have closed the session.
    if (session === undefined) return;
    this.#deleteResultsBelow(session, retry.firstPendingSequence);
    const rowKey = encodeResultsRowKey(session.id, retry.number);
    const row = createRow(rowKey, encodeStoredResults(results, this.#counters.clusterVersion));
    this.#rows.replace(rowKey, undefined, row);
    this.#addResultBytes(session, computeResultBytes(row));
    session.nextSequence = retry.number + 1;
    session.lastUsedIndex = index;
    this.#store(session);
    // Evict the largest session, so that one client that retains many results cannot evict the other sessions.
    while (this.#resultBytes > LIMITS.sessionBytes) this.#evict(({ resultBytes }) => resultBytes);
  }

  /** Re-encodes every stored `Refusal` for the current cluster version. */
  async migrateResults(): Promise<void> {
    await this.#rows.forEach(getRowPrefixRange(TABLE.sessionResults), (rowKey, oldRow) => {
      const results = decodeResults(getPayload(oldRow));
      if (!results.some(isRefusal)) return;
      const session = assertDefined(
        this.#byId.get(readNumberFromRowKey(rowKey)),
        "the session of stored results",
      );
      const row = createRow(rowKey, encodeStoredResults(results, this.#counters.clusterVersion));
      this.#addResultBytes(session, row.length - oldRow.length);
      this.#rows.replace(rowKey, oldRow, row);
      this.#store(session);
    });
  }

  #deleteResultsBelow(session: Session, bound: number): void {
    for (
      let number = session.firstPendingSequence;
      number < Math.min(bound, session.nextSequence);
      number++
    ) {
      const rowKey = encodeResultsRowKey(session.id, number);
      const row = this.#getResultsRow(rowKey);
      this.#rows.replace(rowKey, row, undefined);
      this.#addResultBytes(session, -computeResultBytes(row));
    }
    session.firstPendingSequence = Math.max(session.firstPendingSequence, bound);
  }

  #getResultsRow(rowKey: string): Buffer {
    const row = this.#rows.get(rowKey);
    if (row === undefined) throw createCorruptionError("a session's results are missing");
    return row;
  }

  #addResultBytes(session: Session, bytes: number): void {
    session.resultBytes += bytes;
    this.#resultBytes += bytes;
  }

  /** Evicts the session with the highest score. Ties go to the oldest session. */
  #evict(getScore: (session: Session) => number): void {
    let victim: Session | undefined;
    for (const session of this.#byId.values()) {
      if (victim === undefined || getScore(session) > getScore(victim)) victim = session;
    }
    this.#remove(assertDefined(victim, "a session to evict"));
  }

  #remove(session: Session): void {
    this.#deleteResultsBelow(session, session.nextSequence);
    this.#rows.set(encodeSessionRowKey(session.id), undefined);
    this.#byId.delete(session.id);
  }

  #store(session: Session): void {
    const rowKey = encodeSessionRowKey(session.id);
    this.#rows.set(rowKey, encodeJsonRow(rowKey, sessionCodec, session));
  }
}
