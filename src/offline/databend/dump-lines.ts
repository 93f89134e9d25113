/** Parses the lines of a V002, V003 or V004 dump into the fields that an import needs. */
import { z } from "zod";
import { formatAddress } from "../../common/address.ts";
import { MetaError } from "../../common/errors.ts";
import { keySchema, optional, seqVSchema } from "../../databend/json-schemas.ts";
import { parseJson, validateDatabendJson } from "../../databend/json.ts";
import type { KeyedRecord } from "../../protocol/results.ts";
import { nonNegativeIntegerSchema } from "../../common/json-codec.ts";
import type { NodeId } from "../../raft/membership.ts";

export interface DatabendMembership {
  readonly voters: readonly NodeId[];
  /** Voters and learners. */
  readonly nodes: readonly NodeId[];
}

export type DumpLine =
  | { kind: "header"; minRecords: number }
  | { kind: "nodeId"; id: NodeId | undefined }
  | { kind: "committed"; index: number | undefined }
  /** The payload is read only if the entry is replayed. */
  | { kind: "entry"; index: number; payload: unknown }
  | { kind: "lastSeq"; seq: number }
  | { kind: "applied"; index: number }
  | { kind: "membership"; membership: DatabendMembership }
  | { kind: "node"; id: NodeId; endpoint: string }
  | ({ kind: "record" } & KeyedRecord)
  /** The import derives the expiry index from the records. */
  | { kind: "expiry" }
  | { kind: "ignored" };

export const nodeEndpointSchema = z
  .object({ endpoint: z.object({ addr: z.string(), port: nonNegativeIntegerSchema.max(65535) }) })
  .transform(({ endpoint }) => formatAddress({ host: endpoint.addr, port: endpoint.port }));

/** For a joint configuration, `voters` is the incoming voter set. */
export const membershipSchema = z
  .object({
    configs: z.array(z.array(nonNegativeIntegerSchema)),
    nodes: z.record(z.string().regex(/^\d+$/), z.unknown()),
  })
  .transform(({ configs, nodes }): DatabendMembership => ({
    voters: configs.at(-1) ?? [],
    nodes: Object.keys(nodes).map(Number),
  }));

const logIndexSchema = z.object({ index: nonNegativeIntegerSchema }).transform(({ index }) => index);
const entrySchema = z
  .object({ log_id: logIndexSchema, payload: z.unknown() })
  .transform(({ log_id, payload }): DumpLine => ({ kind: "entry", index: log_id, payload }));

const IGNORED_LINE: DumpLine = { kind: "ignored" };
const ignoredSchema = z.unknown().transform(() => IGNORED_LINE);
const createValueSchema = <T>(schema: z.ZodType<T>) =>
  z.object({ value: schema }).transform(({ value }) => value);
const createVariantSchema = <T>(name: string, schema: z.ZodType<T>) =>
  createValueSchema(z.object({ [name]: schema })).transform((object) => object[name] as T);

const nodeIdSchema = optional(nonNegativeIntegerSchema).transform((id): DumpLine => ({ kind: "nodeId", id }));
const committedSchema = optional(logIndexSchema).transform((index): DumpLine => ({
  kind: "committed",
  index,
}));

/** Indexed by kind, or by "kind key" for the kinds in `KEYED_KINDS`. */
const SCHEMAS = new Map<string, z.ZodType<DumpLine>>(
  Object.entries({
    DataHeader: z
      .object({
        value: z.object({
          version: z.enum(["V002", "V003", "V004"], "only V002, V003 and V004 can be imported"),
        }),
        min_records: nonNegativeIntegerSchema.default(0),
      })
      .transform(({ min_records }): DumpLine => ({ kind: "header", minRecords: min_records })),
    NodeId: nodeIdSchema,
    Vote: ignoredSchema,
    Committed: committedSchema,
    Purged: ignoredSchema,
    LogEntry: entrySchema,

    "RaftStateKV Id": createVariantSchema("NodeId", nodeIdSchema),
    "RaftStateKV HardState": ignoredSchema,
    "RaftStateKV Committed": createVariantSchema("Committed", committedSchema),
    "RaftStateKV StateMachineId": ignoredSchema,
    LogMeta: ignoredSchema,
    Logs: createValueSchema(entrySchema),

    "Sequences generic-kv": createValueSchema(nonNegativeIntegerSchema).transform((seq): DumpLine => ({
      kind: "lastSeq",
      seq,
    })),
    "StateMachineMeta LastApplied": createVariantSchema("LogId", logIndexSchema).transform(
      (index): DumpLine => ({
        kind: "applied",
        index,
      }),
    ),
    "StateMachineMeta LastMembership": createVariantSchema(
      "Membership",
      z.object({ membership: membershipSchema }),
    ).transform(({ membership }): DumpLine => ({ kind: "membership", membership })),
    "StateMachineMeta Initialized": ignoredSchema,
    "StateMachineMeta StateMachineId": ignoredSchema,
    Nodes: z
      .object({ key: nonNegativeIntegerSchema, value: nodeEndpointSchema })
      .transform(({ key, value }): DumpLine => ({ kind: "node", id: key, endpoint: value })),
    Expire: z.unknown().transform((): DumpLine => ({ kind: "expiry" })),
    GenericKV: z
      .object({ key: keySchema, value: seqVSchema })
      .transform(({ key, value }): DumpLine => ({ kind: "record", key, record: value })),
  }),
);

/** High enough for any logged transaction that is within the protocol limits. */
const LINE_LIMITS = { bytes: Infinity, items: 8_000_000 };

const KEYED_KINDS = ["RaftStateKV", "StateMachineMeta", "Sequences"];
const keyedSchema = z.object({ key: z.string() });
const lineSchema = z.tuple([z.string(), z.record(z.string(), z.unknown())], "expected [tree, {kind: body}]");

/** Throws INVALID_ARGUMENT or LIMIT_EXCEEDED. */
export function parseDumpLine(text: string): DumpLine {
  const [, content] = validateDatabendJson(lineSchema, parseJson(text, LINE_LIMITS));
  const [kind = "", ...otherKinds] = Object.keys(content);
  const name = KEYED_KINDS.includes(kind)
    ? `${kind} ${validateDatabendJson(keyedSchema, content[kind]).key}`
    : kind;
  const schema = SCHEMAS.get(name);
  if (!schema || otherKinds.length > 0) {
    const found = JSON.stringify([name, ...otherKinds].join(", ").slice(0, 100));
    throw new MetaError("INVALID_ARGUMENT", `${found} is not a known kind of dump line.`);
  }
  return validateDatabendJson(schema, content[kind]);
}
