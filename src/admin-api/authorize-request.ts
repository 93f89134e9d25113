import type { IncomingMessage } from "node:http";
import { hostname } from "node:os";
import { parseBasicCredentials } from "../access/basic-credentials.ts";
import type { Caller } from "../access/caller.ts";
import { parseAddress } from "../common/address.ts";
import { checkHostHeader, checkSameOrigin } from "./browser-guard.ts";
import type { AdminContext } from "./context.ts";
import type { AccessLevel, AuthenticatedAccessLevel } from "./route.ts";

/** Authenticates and authorizes `request` for `level`, or throws. Returns undefined for a `PublicAccessLevel`. */
export async function authorizeRequest(
  context: AdminContext,
  hostNames: readonly string[],
  level: AccessLevel,
  request: IncomingMessage,
): Promise<Caller | undefined> {
  if (level === "status") return undefined;
  checkHostHeader(request, () => [...hostNames, hostname(), ...listMemberHosts(context)]);
  if (level === "page") return undefined;
  checkSameOrigin(request, level === "control");
  const caller = await context.access.authenticateWithPassword(
    request.socket.remoteAddress ?? "",
    parseBasicCredentials(request.headers.authorization),
  );
  authorizeCaller(caller, level, `${request.method ?? ""} ${request.url ?? ""}`);
  return caller;
}

/** Also used by the four-letter port. `requestLine` goes into the audit log and the error message. */
export function authorizeCaller(caller: Caller, level: AuthenticatedAccessLevel, requestLine: string): void {
  if (level === "control") caller.checkAdmin(`run ${requestLine}`);
  else if (level === "admin") caller.checkInspect();
}

function listMemberHosts(context: AdminContext): string[] {
  return (context.getNode()?.membership.members ?? [])
    .flatMap(({ addresses }) => [addresses.raft, addresses.client ?? [], addresses.admin ?? []].flat())
    .map((address) => parseAddress(address).host);
}
