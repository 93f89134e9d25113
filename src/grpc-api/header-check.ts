import type { IncomingHttpHeaders } from "node:http2";
import type { AccessControl } from "../access/access-control.ts";
import { parseBasicCredentials } from "../access/basic-credentials.ts";
import { TOKEN_HEADER } from "../databend/version.ts";
import type { HeaderCheck } from "../transport/admission/pre-auth-limiter.ts";

const PATHS_WITHOUT_LOGIN = /^\/(meta\.MetaService\/Handshake$|grpc\.health\.|grpc\.reflection\.)/;
const PATHS_WITH_PASSWORD = /^\/raftmeta\.v1\.Pipeline\//;

/** Returns the check that rejects an unauthenticated call on the client port before its body is read. */
export function createHeaderCheck(access: AccessControl): HeaderCheck {
  return ({ address, id }, headers) => {
    if (access.allowsAnonymousFrom(address)) return true;
    const path = headers[":path"] ?? "";
    if (PATHS_WITHOUT_LOGIN.test(path)) return false;
    if (PATHS_WITH_PASSWORD.test(path)) {
      return access
        .authenticateWithPassword(address, parseBasicCredentials(headers.authorization))
        .then(() => true);
    }
    access.authenticateWithToken(address, parseTokenHeader(headers), id);
    return true;
  };
}

/** gRPC encodes binary metadata as base64. */
export function parseTokenHeader(headers: IncomingHttpHeaders): Buffer | undefined {
  const encoded = headers[TOKEN_HEADER];
  return typeof encoded === "string" ? Buffer.from(encoded, "base64") : undefined;
}
