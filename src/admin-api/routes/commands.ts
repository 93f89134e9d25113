import { z } from "zod";
import { createCommandContext, type AdminCommand } from "../commands/command.ts";
import { COMMANDS } from "../commands/index.ts";
import type { AdminContext } from "../context.ts";
import { sendText } from "../http-errors.ts";
import { parseQuery, type HttpExchange, type Route } from "../route.ts";

export function createCommandRoutes(context: AdminContext): Route[] {
  const sendIndexPage = ({ reply }: HttpExchange) =>
    reply.type("text/html; charset=utf-8").send(renderIndexPage());
  const createRoutes = (command: AdminCommand) =>
    listCommandNames(command).map((name): Route => ({
      method: "GET",
      url: `/commands/${name}`,
      level: command.level,
      handle: async ({ request }: HttpExchange) => {
        const { traceMask } = parseQuery(request, { traceMask: z.string().optional() });
        const { json } = await command.run(createCommandContext(context, traceMask));
        return { ...json, command: command.name, error: null };
      },
    }));
  return [
    { method: "GET", url: "/commands", level: "page", handle: sendIndexPage },
    { method: "GET", url: "/commands/", level: "page", handle: sendIndexPage },
    ...COMMANDS.flatMap(createRoutes),
    {
      method: "GET",
      url: "/commands/:unknown",
      level: "status",
      handle: ({ reply }) => sendText(reply, 404, "there is no such command. /commands lists them."),
    },
  ];
}

function listCommandNames({ name, shortName = name }: AdminCommand): string[] {
  return [...new Set([name, shortName])];
}

/** The page contains only constants from `COMMANDS`, so nothing needs HTML escaping. */
function renderIndexPage(): string {
  const renderLink = (name: string | undefined) =>
    name ? `<a href="/commands/${name}" rel="nofollow">${name}</a>` : "";
  const rows = COMMANDS.map((command) => {
    const [name, shortName] = listCommandNames(command);
    return `<tr><td>${renderLink(name)}<td>${renderLink(shortName)}<td>${command.help}`;
  });
  return `<!doctype html>
<html lang="en">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Commands · raft-meta</title>
<link rel="icon" href="/console/icon.svg">
<link rel="stylesheet" href="/console/base.css">
<main><h1>Commands</h1><section class="card scroll"><table>
<tr><th>Name<th>Short<th>Description
${rows.join("\n")}
</table></section></main>
`;
}
