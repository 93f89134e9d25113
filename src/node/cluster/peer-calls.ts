/** The infrequent requests between nodes and their replies, which are sent as JSON. */
import { z } from "zod";
import { decodeJson, defineJsonObject, nonNegativeIntegerSchema } from "../../common/json-codec.ts";
import type { UpgradeOutcome } from "../../protocol/cluster-version.ts";
import {
  type Reconfiguration,
  type ReconfigurationOutcome,
  reconfigurationSchema,
} from "../../protocol/reconfiguration.ts";
import { nodeIdentityCodec } from "../../raft/membership-codec.ts";
import type { NodeIdentity } from "../../raft/membership.ts";
import type { Network } from "../interfaces/network.ts";
import { type RecoveryPromise, recoveryPromiseCodec } from "./local-metadata.ts";
import { type PeerStatusReport, peerStatusReportCodec } from "./peer-status-report.ts";

/** A member sets `by` when it forwards the request to the leader. A request with `by` is not forwarded again. */
interface Forwardable {
  readonly by?: string | undefined;
}

interface Requests {
  /** `to` is set when the receiver is in the sender's membership. */
  describe: { readonly from: PeerStatusReport; readonly to?: NodeIdentity | undefined };
  join: Forwardable & { readonly from: PeerStatusReport; readonly learner: boolean };
  leave: Forwardable & { readonly id: number };
  reconfigure: Forwardable & { readonly change: Reconfiguration };
  upgrade: Forwardable;
  pledge: { readonly from: PeerStatusReport; readonly pledge: RecoveryPromise; readonly forced: boolean };
  recover: { readonly keep: readonly number[]; readonly by: string };
}

interface Replies {
  describe: PeerStatusReport;
  join: object;
  leave: ReconfigurationOutcome;
  reconfigure: ReconfigurationOutcome;
  upgrade: UpgradeOutcome;
  pledge: PeerStatusReport;
  recover: object;
}

type Kind = keyof Requests;
export type PeerRequest = { [K in Kind]: { readonly kind: K } & Requests[K] }[Kind];
export type RequestOf<K extends Kind> = Extract<PeerRequest, { kind: K }>;
export type ReplyTo<K extends Kind> = Replies[K];

const optionalRequester = ["by", z.string().optional()] as const;

const REQUEST_CODECS: { [K in Kind]: z.ZodType<RequestOf<K>> } = {
  describe: defineJsonObject<RequestOf<"describe">>({
    kind: ["kind", z.literal("describe")],
    from: ["from", peerStatusReportCodec],
    to: ["to", nodeIdentityCodec.optional()],
  }),
  join: defineJsonObject<RequestOf<"join">>({
    kind: ["kind", z.literal("join")],
    from: ["from", peerStatusReportCodec],
    learner: ["learner", z.boolean()],
    by: optionalRequester,
  }),
  leave: defineJsonObject<RequestOf<"leave">>({
    kind: ["kind", z.literal("leave")],
    id: ["id", nonNegativeIntegerSchema],
    by: optionalRequester,
  }),
  reconfigure: defineJsonObject<RequestOf<"reconfigure">>({
    kind: ["kind", z.literal("reconfigure")],
    change: ["change", reconfigurationSchema],
    by: optionalRequester,
  }),
  upgrade: defineJsonObject<RequestOf<"upgrade">>({
    kind: ["kind", z.literal("upgrade")],
    by: optionalRequester,
  }),
  pledge: defineJsonObject<RequestOf<"pledge">>({
    kind: ["kind", z.literal("pledge")],
    from: ["from", peerStatusReportCodec],
    pledge: ["pledge", recoveryPromiseCodec],
    forced: ["forced", z.boolean()],
  }),
  recover: defineJsonObject<RequestOf<"recover">>({
    kind: ["kind", z.literal("recover")],
    keep: ["keep", z.array(nonNegativeIntegerSchema)],
    by: ["by", z.string()],
  }),
};

/** The property names are those of the HTTP API, so they need no mapping. */
const reconfigurationOutcomeSchema = z.object({
  changed: z.boolean(),
  membership: z.object({
    version: nonNegativeIntegerSchema,
    members: z.array(
      z.object({
        id: nonNegativeIntegerSchema,
        role: z.enum(["voter", "joining", "learner"]),
        weight: nonNegativeIntegerSchema,
        group: z.string(),
        endpoint: z.string(),
      }),
    ),
    failures_tolerated: nonNegativeIntegerSchema,
  }),
  warnings: z.array(z.string()),
});

const REPLY_CODECS: { [K in Kind]: z.ZodType<Replies[K]> } = {
  describe: peerStatusReportCodec,
  join: z.object({}),
  leave: reconfigurationOutcomeSchema,
  reconfigure: reconfigurationOutcomeSchema,
  upgrade: z.object({ changed: z.boolean(), cluster_version: nonNegativeIntegerSchema }),
  pledge: peerStatusReportCodec,
  recover: z.object({}),
};

const envelopeSchema = z.object({ kind: z.enum(Object.keys(REQUEST_CODECS) as Kind[]) });

export function encodeRequest(request: PeerRequest): unknown {
  const codec: z.ZodType<PeerRequest> = REQUEST_CODECS[request.kind];
  return codec.encode(request);
}

export function decodeRequest(json: unknown): PeerRequest {
  const { kind } = decodeJson(envelopeSchema, json, "a peer's request");
  return decodeJson<PeerRequest>(REQUEST_CODECS[kind], json, "a peer's request");
}

export function encodeReply<K extends Kind>(kind: K, reply: ReplyTo<K>): unknown {
  const codec: z.ZodType<ReplyTo<K>> = REPLY_CODECS[kind];
  return codec.encode(reply);
}

export function decodeReply<K extends Kind>(kind: K, json: unknown): ReplyTo<K> {
  return decodeJson(REPLY_CODECS[kind], json, "a peer's reply");
}

export async function callPeer<Request extends PeerRequest>(
  network: Pick<Network, "call">,
  address: string,
  request: Request,
  timeoutMs: number,
): Promise<ReplyTo<Request["kind"]>> {
  return decodeReply<Request["kind"]>(
    request.kind,
    await network.call(address, encodeRequest(request), timeoutMs),
  );
}
