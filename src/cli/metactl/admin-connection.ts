import { once } from "node:events";
import type { IncomingMessage } from "node:http";
import { text } from "node:stream/consumers";
import { formatAddress, parseAddress } from "../../common/address.ts";
import { ERROR_CODE_HEADER, parseErrorCode, MetaError, getErrorMessage } from "../../common/errors.ts";
import { getCredentials, getTlsOptions, unreachableError, type AdminPortFlags } from "./flags.ts";

/** Returns the response body. Sends a POST with `body` as JSON, or a GET if `body` is `undefined`. */
export async function sendAdminRequest(flags: AdminPortFlags, path: string, body?: object): Promise<string> {
  const target = parseAddress(flags.adminApiAddress);
  const address = formatAddress(target);
  const tls = getTlsOptions(flags);
  const credentials = getCredentials(flags);
  const { request } = tls ? await import("node:https") : await import("node:http");
  const signal = AbortSignal.timeout(flags.timeout);
  let response: IncomingMessage;
  let responseText: string;
  try {
    const clientRequest = request({
      ...target,
      ...tls,
      path,
      method: body ? "POST" : "GET",
      headers: body && { "content-type": "application/json" },
      auth: credentials && `${credentials.username}:${credentials.password}`,
      agent: false,
      signal,
    });
    [response] = (await once(clientRequest.end(body && JSON.stringify(body)), "response")) as [
      IncomingMessage,
    ];
    responseText = await text(response);
  } catch (error) {
    if (!signal.aborted)
      throw unreachableError("--admin-api-address", address, describeConnectionError(error));
    const outcomeWarning = body ? " The change may still be applied: check the cluster before retrying." : "";
    throw new MetaError(
      "OUTCOME_UNKNOWN",
      `no response from ${address} within --timeout, ${flags.timeout} ms.${outcomeWarning}`,
    );
  }
  if (response.statusCode === 200) return responseText;
  const code = parseErrorCode(response.headers[ERROR_CODE_HEADER]);
  if (code) throw new MetaError(code, responseText);
  throw new MetaError(
    "UNAVAILABLE",
    `${address} returned HTTP ${response.statusCode ?? 0}: ${responseText.slice(0, 300)}`,
  );
}

export async function fetchAdminJson<Result>(
  flags: AdminPortFlags,
  path: string,
  body?: object,
): Promise<Result> {
  const responseText = await sendAdminRequest(flags, path, body);
  try {
    return JSON.parse(responseText) as Result;
  } catch {
    throw unreachableError("--admin-api-address", flags.adminApiAddress, "the response is not JSON");
  }
}

/** A host name with several addresses fails with an `AggregateError`, whose own message is empty. */
function describeConnectionError(error: unknown): string {
  return error instanceof AggregateError
    ? error.errors.map(getErrorMessage).join("; ")
    : getErrorMessage(error).trim();
}
