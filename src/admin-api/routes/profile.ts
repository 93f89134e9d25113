import { setTimeout } from "node:timers/promises";
import { z } from "zod";
import { MetaError } from "../../common/errors.ts";
import { createDisconnectSignal } from "../data-access.ts";
import { parseQuery, type Route } from "../route.ts";

const MAX_SECONDS = 300;

const HOME_PAGE_HTML = `<!doctype html>
<title>Profiling</title>
<p><a href="/debug/pprof/profile?seconds=10">Take a CPU profile of 10 seconds</a>.
Open the file in the Performance panel of Chrome's developer tools, or in speedscope.
`;

export function createProfileRoutes(): Route[] {
  let isProfiling = false;
  return [
    {
      method: "GET",
      url: "/debug/home",
      level: "page",
      handle: ({ reply }) => reply.type("text/html; charset=utf-8").send(HOME_PAGE_HTML),
    },
    {
      method: "GET",
      url: "/debug/pprof/profile",
      level: "control",
      handle: async ({ request, reply }) => {
        const { seconds, frequency } = parseQuery(request, {
          seconds: z.coerce.number().positive().max(MAX_SECONDS).default(5),
          frequency: z.coerce.number().min(1).max(1000).default(1000),
        });
        if (isProfiling)
          throw new MetaError("OVERLOADED", "a CPU profile is already running. Retry when it completes.");
        isProfiling = true;
        try {
          const profile = await takeCpuProfile(seconds, frequency, createDisconnectSignal(reply));
          reply.header("content-disposition", 'attachment; filename="meta.cpuprofile"');
          return profile;
        } finally {
          isProfiling = false;
        }
      },
    },
  ];
}

/** Uses an in-process inspector session, which opens no debugger port. */
async function takeCpuProfile(seconds: number, frequency: number, abortSignal: AbortSignal): Promise<object> {
  const { Session } = await import("node:inspector/promises");
  const session = new Session();
  session.connect();
  try {
    await session.post("Profiler.enable");
    await session.post("Profiler.setSamplingInterval", { interval: Math.round(1e6 / frequency) });
    await session.post("Profiler.start");
    // A client disconnect only ends the profile early; it is not an error.
    await setTimeout(seconds * 1000, undefined, { signal: abortSignal }).catch(() => undefined);
    return (await session.post("Profiler.stop")).profile;
  } finally {
    session.disconnect();
  }
}
