import js from "@eslint/js";
import { defineConfig } from "eslint/config";
import typescript from "typescript-eslint";

/** What each directory of src/ imports directly. It may also import whatever those may, and `common`. */
const directImports = {
  common: [],
  protocol: [],
  config: [],
  raft: [],
  metrics: [],
  grpc: ["protocol"],
  pipeline: ["grpc"],
  kv: ["protocol"],
  client: ["pipeline"],
  access: ["protocol"],
  node: ["raft", "kv"],
  databend: ["node"],
  storage: ["node"],
  offline: ["storage", "databend"],
  backup: ["offline"],
  transport: ["access", "grpc", "metrics"],
  peer: ["node", "transport"],
  "grpc-api": ["databend", "pipeline", "transport"],
  "admin-api": ["databend", "transport"],
};

const getReachableDirectories = (directory) => [
  directory,
  ...directImports[directory].flatMap(getReachableDirectories),
];

/** The simulator replays these directories from a seed, so their clock, random source and I/O are injected. */
const deterministicDirectories = ["raft", "kv", "node"];

/** What each subdirectory of src/node imports directly. It may also import whatever those may, and `interfaces`. */
const directNodeImports = {
  watches: [],
  interfaces: ["watches"],
  log: [],
  cluster: [],
  apply: ["log", "cluster"],
  proposals: ["log", "cluster"],
  reads: ["proposals"],
  bootstrap: ["proposals"],
  confchange: ["apply", "proposals"],
  integrity: ["apply", "proposals"],
  health: ["apply", "reads"],
  leadership: ["health"],
  recovery: ["confchange", "health"],
  status: ["bootstrap", "integrity", "leadership", "recovery"],
};

const getReachableNodeDirectories = (subdirectory) => [
  subdirectory,
  ...directNodeImports[subdirectory].flatMap(getReachableNodeDirectories),
];

function createNodeImportRules(subdirectory) {
  const allowed = new Set(getReachableNodeDirectories(subdirectory));
  // `interfaces` imports `watches`, so the reverse would be a cycle.
  if (subdirectory !== "watches") allowed.add("interfaces");
  const forbidden = Object.keys(directNodeImports).filter((other) => !allowed.has(other));
  const rules = createImportRules("node", [
    {
      regex: `^\\.\\./(${forbidden.join("|")})/`,
      message: `Within src/node, ${subdirectory} may import only: ${[...allowed].join(", ")}.`,
    },
    {
      regex: "^\\.\\./(node|ready-loop|cluster-controller|peer-message-handler)\\.ts$",
      message: "These files create the components. Take what you need as a constructor dependency.",
    },
    {
      regex: "/raft/(leader|follower|candidate|progress|log)\\.ts$",
      message: "Use the commands of Raft, and the read-only types in src/raft/status.ts.",
    },
  ]);
  return { ...rules, files: [`src/node/${subdirectory}/**`] };
}

function createImportRules(directory, extraPatterns = []) {
  const allowed = new Set(["common", ...getReachableDirectories(directory)]);
  const forbidden = [...Object.keys(directImports), "cli"].filter((other) => !allowed.has(other));
  const patterns = [
    {
      regex: `^(\\.\\./)+(${forbidden.join("|")})/`,
      message: `src/${directory} may import only: ${[...allowed].join(", ")}.`,
    },
    ...extraPatterns,
  ];
  if (deterministicDirectories.includes(directory)) {
    patterns.push({
      regex: "^node:(?!buffer$|zlib$)",
      message: `src/${directory} is deterministic: use the injected interfaces.`,
    });
    patterns.push({
      regex: "/common/clock\\.ts$",
      importNames: ["systemClock"],
      message: `src/${directory} is deterministic: use the injected clock.`,
    });
  }
  return { files: [`src/${directory}/**`], rules: { "no-restricted-imports": ["error", { patterns }] } };
}

export default defineConfig(
  { ignores: ["dist", ".cache"] },
  js.configs.recommended,
  typescript.configs.recommended,
  {
    files: ["src/**/*.ts", "scripts/**/*.ts"],
    extends: [typescript.configs.strictTypeChecked],
    languageOptions: { parserOptions: { projectService: true } },
    rules: {
      "@typescript-eslint/restrict-template-expressions": ["error", { allowNumber: true }],
      "@typescript-eslint/no-confusing-void-expression": [
        "error",
        { ignoreArrowShorthand: true, ignoreVoidReturningFunctions: true },
      ],
      "@typescript-eslint/switch-exhaustiveness-check": [
        "error",
        { considerDefaultExhaustiveForUnions: true },
      ],
    },
  },
  {
    files: ["test/**"],
    rules: {
      "no-restricted-syntax": [
        "error",
        {
          selector: "ExpressionStatement > CallExpression[callee.object.name='fc']",
          message: "Await it, or the test ends before its property is checked.",
        },
      ],
    },
  },
  { files: ["**/*.cjs"], languageOptions: { globals: { process: "readonly" } } },
  Object.keys(directImports).map((directory) => createImportRules(directory)),
  Object.keys(directNodeImports).map(createNodeImportRules),
  {
    files: deterministicDirectories.map((directory) => `src/${directory}/**`),
    rules: {
      "no-restricted-globals": [
        "error",
        "setTimeout",
        "setInterval",
        "setImmediate",
        "performance",
        "process",
      ],
      "no-restricted-properties": [
        "error",
        { object: "Date", property: "now" },
        { object: "Math", property: "random" },
      ],
    },
  },
);
