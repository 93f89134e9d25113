import { configError } from "../common/errors.ts";
import { readSecretFile, readTextFile } from "../common/text-file.ts";
import { splitNonEmptyLines } from "./load.ts";
import type { Config, UserConfig } from "./schema.ts";
import { quoteValue } from "./values.ts";

function resolvePassword(user: UserConfig, environment: NodeJS.ProcessEnv): string | undefined {
  const userLabel = `user ${quoteValue(user.name)}`;
  if (user.password_file !== undefined)
    return readSecretFile(user.password_file, `the password_file of ${userLabel},`);
  if (user.password_env === undefined) return user.password;
  const password = environment[user.password_env];
  if (password) return password;
  throw configError(
    `the password_env of ${userLabel} names ${quoteValue(user.password_env)}, which is not set.`,
  );
}

/** Reads the secrets that `config` refers to by file path or environment variable. */
export function resolveSecrets(config: Config, environment: NodeJS.ProcessEnv): Config {
  const raft = config.raft_config;
  return {
    ...config,
    users: config.users.map((user) => ({ ...user, password: resolvePassword(user, environment) })),
    raft_config: {
      ...raft,
      raft_secret: raft.raft_secret_file
        ? readSecretFile(raft.raft_secret_file, "raft_secret_file")
        : raft.raft_secret,
      raft_accepted_secrets: raft.raft_accepted_secrets_file
        ? splitNonEmptyLines(readTextFile(raft.raft_accepted_secrets_file, "raft_accepted_secrets_file"))
        : raft.raft_accepted_secrets,
    },
  };
}
