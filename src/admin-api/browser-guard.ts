import type { IncomingMessage } from "node:http";
import { isIP } from "node:net";
import { TLSSocket } from "node:tls";
import { MetaError } from "../common/errors.ts";

// Defenses against DNS rebinding and cross-site request forgery. A web page in an operator's browser sends requests
// from the operator's host and with the operator's saved credentials, so neither proves the operator's intent.

/** Rejects an unknown Host name: DNS rebinding can point any name at this node to make a page same-origin. */
export function checkHostHeader(request: IncomingMessage, getAllowedNames: () => readonly string[]): void {
  const { host } = request.headers;
  // Every browser sends a Host header, so this request is not from a browser.
  if (host === undefined) return;
  const name = URL.parse(`http://${host}`)?.hostname.replace(/^\[|\]$|\.$/g, "") ?? "";
  if (name === "localhost" || isIP(name) !== 0) return;
  if (
    name !== "" &&
    (getAllowedNames().some((allowedName) => allowedName.toLowerCase() === name) ||
      isNameInCertificate(request, name))
  )
    return;
  throw new MetaError(
    "PERMISSION_DENIED",
    `this node does not accept the host name ${JSON.stringify(name)}. ` +
      "Use its IP address, or add the name to admin_api_hosts in its config.",
  );
}

/**
 * Rejects cross-site requests. `hasSideEffects` is true if the request has an effect even when its sender cannot read
 * the response.
 */
export function checkSameOrigin({ headers }: IncomingMessage, hasSideEffects: boolean): void {
  const site = headers["sec-fetch-site"];
  const sourceUrl = headers.origin ?? headers.referer;
  if (site !== undefined) {
    // `none` means the address bar, but also a redirect from a link that another program opened.
    if (site === "same-origin" || (site === "none" && !hasSideEffects)) return;
  } else if (sourceUrl !== undefined) {
    if (URL.parse(sourceUrl)?.host === headers.host?.toLowerCase()) return;
  } else if (!hasSideEffects || !headers["user-agent"]?.startsWith("Mozilla/")) {
    // Over plain HTTP to a remote host, a browser can fetch an image without Sec-Fetch-Site, Origin or Referer, so a
    // request with side effects passes only if its User-Agent is not a browser's.
    return;
  }
  throw new MetaError(
    "PERMISSION_DENIED",
    "this request may come from a page of another site. Use this node's console, metactl or curl.",
  );
}

function isNameInCertificate({ socket }: IncomingMessage, name: string): boolean {
  return socket instanceof TLSSocket && socket.getX509Certificate()?.checkHost(name) !== undefined;
}
