import { z } from "zod";
import { MetaError, getErrorMessage } from "../../common/errors.ts";
import { type Reconfiguration, reconfigurationSchema } from "../../protocol/reconfiguration.ts";
import type { PendingRequest } from "./pending-request.ts";
import { sendLatest } from "./send-latest.ts";

export async function serveMembership(pending: PendingRequest): Promise<void> {
  const { node } = pending;
  await node.ensureLinearizable();
  pending.onClose(node.onClusterChange(() => pending.scheduleProducer()));
  sendLatest(pending, () => {
    const report = node.getMembershipReport();
    return [String(report.version), { kind: "json", json: JSON.stringify(report) }];
  });
}

export async function serveReconfigure(pending: PendingRequest, json: string): Promise<void> {
  const { caller } = pending.stream;
  caller.checkAdmin("change the membership");
  const outcome = await pending.node.reconfigure(
    parseChange(json),
    caller.description,
    () => pending.isClosed,
  );
  pending.finish({ kind: "json", json: JSON.stringify(outcome) });
}

function parseChange(json: string): Reconfiguration {
  try {
    return reconfigurationSchema.parse(JSON.parse(json));
  } catch (error) {
    const problem = error instanceof z.ZodError ? z.prettifyError(error) : getErrorMessage(error);
    throw new MetaError("INVALID_ARGUMENT", `this is not a membership change: ${problem}`);
  }
}
