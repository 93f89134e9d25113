#!/bin/sh
//usr/bin/env true; GLIBC_TUNABLES="${GLIBC_TUNABLES-glibc.malloc.arena_max=1:glibc.malloc.hugetlb=1}" exec node "$0" "$@"

// Node parses the line above as a comment. The shell runs it, because glibc reads GLIBC_TUNABLES only at process start.
// arena_max=1: otherwise each libuv thread retains the memory of its largest write. hugetlb=1: applying log entries is
// bound by memory latency.

// Scans, compactions and password checks share libuv's thread pool with the log's fsync, and must not delay it. libuv
// reads the size when the pool is first used. Loading an ES module uses the pool, so this launcher is CommonJS.
process.env.UV_THREADPOOL_SIZE ??= "16";

// The heap is small, and the data is in buffers, which count against the heap limit. With V8's default growth factor, a
// busy member would run a full garbage collection twice a second.
const { setFlagsFromString } = process.getBuiltinModule("node:v8");
setFlagsFromString("--heap-growing-percent=200");

// An RPC runs hundreds of small functions. With V8's default thresholds they stay in the lower JIT tiers for hundreds
// of thousands of RPCs.
setFlagsFromString("--invocation-count-for-maglev=100");
setFlagsFromString("--invocation-count-for-turbofan=300");
setFlagsFromString("--minimum-invocations-after-ic-update=100");

import("../dist/cli/meta/main.js");
