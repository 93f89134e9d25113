// Preloaded into each program under test, so that none outlives a test run that was killed.
process.on("disconnect", () => process.kill(process.pid, "SIGKILL"));
process.channel?.unref();
