import { configError } from "../common/errors.ts";
import type { Config, UserConfig } from "./schema.ts";
import { quoteValue } from "./values.ts";

export const isWildcardHost = (host: string): boolean => host === "0.0.0.0" || host === "::";

function findUsersError(users: readonly UserConfig[]): string | undefined {
  const invalidUser = users.find(
    (user) =>
      [user.password, user.password_hash, user.password_file, user.password_env].filter(Boolean).length !== 1,
  );
  return (
    invalidUser &&
    `user ${quoteValue(invalidUser.name)} needs exactly one of password, password_hash, password_file and password_env.`
  );
}

function findClusterError({ raft_config: raft, watchdog }: Config): string | undefined {
  if (raft.leave_id !== undefined && raft.leave_via.length === 0) {
    return "leave_id needs leave_via: the Raft address of at least one member.";
  }
  if (raft.leave_id === undefined && raft.leave_via.length > 0) {
    return "leave_via needs leave_id: the id of the member to remove.";
  }
  if (raft.single && raft.learner) {
    return "single and learner are both set, but a learner cannot bootstrap a cluster. Keep one.";
  }
  if (isWildcardHost(raft.raft_advertise_host)) {
    return `raft_advertise_host is ${raft.raft_advertise_host}, which other members cannot dial. Set it to this host's name or address.`;
  }
  if (watchdog.mode === "recover" && !watchdog.fence_command[0]) {
    return (
      'watchdog.mode = "recover" needs watchdog.fence_command: without proof that the lost members have stopped, ' +
      'both sides of a network partition would accept writes. Set it, or use mode "shrink".'
    );
  }
  return undefined;
}

/** Validates the constraints that involve several settings. */
export function checkConfig(config: Config): void {
  const message = findClusterError(config) ?? findUsersError(config.users);
  if (message === undefined) return;
  throw configError(config.config_file === "" ? message : `${config.config_file}: ${message}`);
}
