#!/usr/bin/env node
import("../dist/cli/metactl/main.js");
