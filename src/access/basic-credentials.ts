import type { Credentials } from "./access-control.ts";

/** Parses an HTTP or gRPC `authorization` header. Returns undefined unless it uses the Basic scheme. */
export function parseBasicCredentials(authorization: string | undefined): Credentials | undefined {
  const encoded = /^basic +(\S+)$/i.exec(authorization ?? "")?.[1];
  if (encoded === undefined) return undefined;
  const [username = "", ...password] = Buffer.from(encoded, "base64").toString().split(":");
  return { username, password: password.join(":") };
}
