import type { Applier, ApplyBatch, ApplyOutcome } from "../kv/interfaces.ts";
import { openStateMachine } from "../kv/state-machine.ts";
import type { Checkpoint } from "../node/interfaces/disk.ts";
import { decodePayload } from "../node/log/payload.ts";
import type { Entry } from "../raft/entry.ts";
import type { StateDatabase } from "../storage/state/state-database.ts";

const FLUSH_THRESHOLD_BYTES = 8 << 20;
const CACHE_BYTES = 8 << 20;

/** Applies entries to a scratch store with the production state machine, in bounded memory. */
export class EntryReplayer {
  readonly machine: Applier;
  readonly #store: StateDatabase;
  #checkpoint: Checkpoint;

  private constructor(machine: Applier, store: StateDatabase) {
    this.machine = machine;
    this.#store = store;
    this.#checkpoint = store.head.checkpoint;
  }

  static async open(store: StateDatabase): Promise<EntryReplayer> {
    const appliedIndex = store.head.checkpoint.applied.index;
    return new EntryReplayer(await openStateMachine(store, { appliedIndex, cacheBytes: CACHE_BYTES }), store);
  }

  async applyEntry({ term, index, payload, membership }: Entry): Promise<void> {
    const { proposals, ...timestamps } = decodePayload(payload);
    const writeRequests = proposals.flatMap((proposal) => proposal.submissions);
    this.#checkpoint = { applied: { term, index }, membership: membership ?? this.#checkpoint.membership };
    await this.apply({ index, ...timestamps, writeRequests });
  }

  async apply(batch: ApplyBatch): Promise<ApplyOutcome> {
    const outcome = await this.machine.apply(batch);
    if (this.machine.unflushedBytes >= FLUSH_THRESHOLD_BYTES) await this.flush();
    return outcome;
  }

  flush(): Promise<void> {
    return this.machine.flush((changes) => this.#store.write(changes, this.#checkpoint));
  }
}
