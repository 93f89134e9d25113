import { z } from "zod";

const nodeIdSchema = z.int().nonnegative();
const newMemberSchema = z.strictObject({
  id: nodeIdSchema,
  endpoint: z.string(),
  learner: z.boolean().optional(),
});

/** One membership change. Its fields are applied atomically. */
export const reconfigurationSchema = z.strictObject({
  add: z.array(newMemberSchema).optional(),
  remove: z.array(nodeIdSchema).optional(),
  /** The complete new member list, as an alternative to `add` and `remove`. */
  members: z.array(newMemberSchema).optional(),
  voters: z.array(nodeIdSchema).optional(),
  learners: z.array(nodeIdSchema).optional(),
  weights: z.array(z.strictObject({ id: nodeIdSchema, weight: z.number() })).optional(),
  /** Moves these members into the named groups. An empty name removes them from their group. */
  groups: z.array(z.strictObject({ name: z.string(), ids: z.array(nodeIdSchema) })).optional(),
  watchdog: z
    .strictObject({
      mode: z.enum(["alert", "shrink", "recover"]).optional(),
      paused: z.boolean().optional(),
    })
    .optional(),
  /** The change fails with VERSION_CONFLICT unless the current membership has this version. */
  version: z.int().nonnegative().optional(),
  dryRun: z.boolean().optional(),
});

export type Reconfiguration = z.infer<typeof reconfigurationSchema>;

/** The membership as users see it, over HTTP and in the client. */
export interface MembershipReport {
  version: number;
  members: {
    id: number;
    role: "voter" | "joining" | "learner";
    weight: number;
    group: string;
    endpoint: string;
  }[];
  failures_tolerated: number;
}

export interface ReconfigurationOutcome {
  /** False if the membership already matched the request. */
  changed: boolean;
  /** The membership after the change. For a dry run, the membership that would result. */
  membership: MembershipReport;
  warnings: string[];
}
