import { hasCode } from "../../common/errors.ts";
import type { NodeApi } from "../interfaces/api.ts";

/** Tries `ensureLinearizable` and returns whether it succeeded. Backups and exports must also work without a quorum. */
export async function tryEnsureLinearizable(node: NodeApi): Promise<boolean> {
  try {
    await node.ensureLinearizable();
    return true;
  } catch (error) {
    if (!hasCode(error, "UNAVAILABLE")) throw error;
    return false;
  }
}
