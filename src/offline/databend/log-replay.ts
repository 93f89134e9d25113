import { z } from "zod";
import { MetaError } from "../../common/errors.ts";
import type { ApplyOutcome } from "../../kv/interfaces.ts";
import type { Command } from "../../protocol/commands.ts";
import { optional, upsertSchema } from "../../databend/json-schemas.ts";
import { validateDatabendJson } from "../../databend/json.ts";
import { loggedKvTransactionSchema, loggedTransactionSchema } from "./logged-commands.ts";
import { commandFromUpsert } from "../../databend/to-command.ts";
import { encodeWriteRequest } from "../../protocol/codec/encode-commands.ts";
import { validateCommand } from "../../protocol/validate.ts";
import { nonNegativeIntegerSchema } from "../../common/json-codec.ts";
import type { EntryReplayer } from "../replay.ts";
import { nodeEndpointSchema, membershipSchema } from "./dump-lines.ts";
import type { DumpedCluster } from "./dumped-cluster.ts";

const setFeatureSchema = z.object({ feature: z.string(), enable: z.boolean() });

// Strict, because skipping an unknown command would lose its effect.
const commandSchema = z
  .strictObject({
    AddNode: z.object({
      node_id: nonNegativeIntegerSchema,
      node: nodeEndpointSchema,
      overriding: optional(z.boolean()),
    }),
    RemoveNode: z.object({ node_id: nonNegativeIntegerSchema }),
    SetFeature: setFeatureSchema,
    UpsertKV: upsertSchema,
    Transaction: loggedTransactionSchema,
    KvTransaction: loggedKvTransactionSchema,
  })
  .partial();

const payloadSchema = z
  .strictObject({
    Membership: membershipSchema,
    Normal: z.object({ time_ms: optional(nonNegativeIntegerSchema), cmd: commandSchema }),
  })
  .partial();

const featurePayloadSchema = z.object({
  Normal: z.object({ cmd: z.object({ SetFeature: setFeatureSchema }) }),
});

/** A dump's state omits the features, so the loader calls this for every entry, including those it does not replay. */
export function parseFeatureChange(payload: unknown): z.output<typeof setFeatureSchema> | undefined {
  return featurePayloadSchema.safeParse(payload).data?.Normal.cmd.SetFeature;
}

/** Applies the entries of a databend-meta log with databend-meta's semantics. */
export class DatabendLogReplayer {
  readonly #replayer: EntryReplayer;
  readonly #cluster: DumpedCluster;

  constructor(replayer: EntryReplayer, cluster: DumpedCluster) {
    this.#replayer = replayer;
    this.#cluster = cluster;
  }

  async apply(payload: unknown): Promise<void> {
    if (payload === "Blank") return;
    const { Membership, Normal } = validateDatabendJson(payloadSchema, payload);
    if (Membership) this.#cluster.membership = Membership;
    if (!Normal) return;
    const { time_ms: timeMs = 0, cmd } = Normal;
    const { machine } = this.#replayer;
    const { endpoints } = this.#cluster;

    // The state machine deletes expired records in batches and hides the remainder. Delete all of them now, because a
    // later entry with a lower time would make the remainder visible again.
    while (machine.getNextExpiry().timeMs <= timeMs) await this.#applyCommands(timeMs, []);

    if (cmd.AddNode && (cmd.AddNode.overriding || !endpoints.has(cmd.AddNode.node_id))) {
      endpoints.set(cmd.AddNode.node_id, cmd.AddNode.node);
    }
    if (cmd.RemoveNode) endpoints.delete(cmd.RemoveNode.node_id);
    const upsert = cmd.UpsertKV && commandFromUpsert(cmd.UpsertKV, this.#getCurrentRecord(cmd.UpsertKV));
    const command = upsert ?? cmd.Transaction ?? cmd.KvTransaction;
    if (!command) return;
    validateCommand(command);
    const result = (await this.#applyCommands(timeMs, [{ ...command, withRecords: false }])).results[0]?.[0];
    if (result?.kind === "refused") throw new MetaError(result.code, result.message);
  }

  #getCurrentRecord({ key, value }: z.output<typeof upsertSchema>) {
    return value === "AsIs" ? this.#replayer.machine.get(key) : undefined;
  }

  #applyCommands(timeMs: number, commands: Command[]): Promise<ApplyOutcome> {
    return this.#replayer.apply({
      index: this.#replayer.machine.appliedIndex + 1,
      timeMs,
      leaseClockMs: 0,
      writeRequests: [encodeWriteRequest({ author: { user: "", address: "" }, commands })],
    });
  }
}
