import { readFile } from "node:fs/promises";
import type { FastifyReply } from "fastify";
import { sendText } from "../http-errors.ts";
import type { Route } from "../route.ts";

const PACKAGE_ROOT = new URL("../../../", import.meta.url);
const ASSET_DIRECTORY = new URL("assets/console/", PACKAGE_ROOT);

const FILE_KINDS: Partial<Record<string, { directory: URL; type: string }>> = {
  html: { directory: ASSET_DIRECTORY, type: "text/html; charset=utf-8" },
  css: { directory: ASSET_DIRECTORY, type: "text/css; charset=utf-8" },
  svg: { directory: ASSET_DIRECTORY, type: "image/svg+xml" },
  js: { directory: new URL("dist/admin-api/console/", PACKAGE_ROOT), type: "text/javascript; charset=utf-8" },
};

/** Routes for the console's static files, which contain no data, and `/v1/user`, which verifies its credentials. */
export function createConsoleRoutes(): Route[] {
  return [
    { method: "GET", url: "/", level: "page", handle: ({ reply }) => sendFile(reply, "index.html") },
    {
      method: "GET",
      url: "/v1/user",
      level: "user",
      handle: (_exchange, caller) => ({ user: caller.author.user, admin: caller.isAdmin }),
    },
    {
      method: "GET",
      url: "/console/:file",
      level: "page",
      handle: ({ request, reply }) => sendFile(reply, (request.params as { file: string }).file),
    },
  ];
}

async function sendFile(reply: FastifyReply, name: string): Promise<FastifyReply> {
  const kind = FILE_KINDS[/^[a-z-]+\.(html|css|svg|js)$/.exec(name)?.[1] ?? ""];
  const content = kind && (await readFile(new URL(name, kind.directory)).catch(() => undefined));
  return content
    ? reply.type(kind.type).send(content)
    : sendText(reply, 404, "the console has no such file.");
}
