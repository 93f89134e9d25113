import { z } from "zod";
import {
  decodeJson,
  defineJsonObject,
  nonNegativeIntegerSchema,
  stringifyJson,
} from "../../common/json-codec.ts";
import { nodeIdentityCodec } from "../../raft/membership-codec.ts";
import type { NodeIdentity } from "../../raft/membership.ts";
import type { Disk } from "../interfaces/disk.ts";

/** A durable promise to one attempt at a forced recovery: this node takes part in no epoch below `epoch`. */
export interface RecoveryPromise {
  readonly epoch: number;
  readonly coordinator: NodeIdentity;
}

interface EvictionRecord {
  readonly epoch: number;
  /** This node's log may have had writes that the recovery discarded. */
  readonly lostWrites: boolean;
}

interface LocalMetadataValues {
  /** The other members' Raft addresses, so that a node with corrupt data can still find its cluster. */
  readonly contacts: readonly string[];
  /** By incarnation, the highest committed index that the member is known to have stored. */
  readonly ackedIndexes: Record<string, number>;
  readonly recoveryPromises: readonly RecoveryPromise[];
  /** Set when a forced recovery has evicted this incarnation. */
  readonly eviction?: EvictionRecord | undefined;
}

export const recoveryPromiseCodec = defineJsonObject<RecoveryPromise>({
  epoch: ["epoch", nonNegativeIntegerSchema],
  coordinator: ["coordinator", nodeIdentityCodec],
});

export const ackedIndexesSchema = z.record(z.string(), nonNegativeIntegerSchema);

const evictionRecordCodec = defineJsonObject<EvictionRecord>({
  epoch: ["epoch", nonNegativeIntegerSchema],
  lostWrites: ["lostWrites", z.boolean()],
});

export const localMetadataCodec = defineJsonObject<LocalMetadataValues>({
  contacts: ["contacts", z.array(z.string())],
  ackedIndexes: ["holdings", ackedIndexesSchema],
  recoveryPromises: ["pledges", z.array(recoveryPromiseCodec)],
  eviction: ["supersededBy", evictionRecordCodec.optional()],
});

const EMPTY_METADATA: LocalMetadataValues = { contacts: [], ackedIndexes: {}, recoveryPromises: [] };

/** The node-local metadata that is stored outside the replicated log. */
export class LocalMetadata {
  readonly #disk: Disk;
  #values: LocalMetadataValues;

  constructor(disk: Disk) {
    this.#disk = disk;
    const stored = disk.localMetadata
      ? decodeJson(localMetadataCodec, JSON.parse(disk.localMetadata), 'the local metadata file "notes"')
      : EMPTY_METADATA;
    // A node with a quarantined data directory runs as a new incarnation, which has made no promises.
    this.#values = disk.quarantineReason ? { ...stored, ackedIndexes: {}, recoveryPromises: [] } : stored;
  }

  get values(): Readonly<LocalMetadataValues> {
    return this.#values;
  }

  /** The changes take effect immediately, and are durable when the promise resolves. */
  update(changes: Partial<LocalMetadataValues>): Promise<void> {
    this.#values = { ...this.#values, ...changes };
    return this.#disk.saveLocalMetadata(stringifyJson(localMetadataCodec, this.#values));
  }
}
