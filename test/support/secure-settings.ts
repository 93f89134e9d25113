import type { Certificate } from "./certificates.ts";

export const ADMIN_CREDENTIALS = { username: "ops", password: "ops-password-7f3a" };
export const APP_CREDENTIALS = { username: "app", password: "app-password-c41d" };

export const ADMIN_USER_CONFIG = {
  name: ADMIN_CREDENTIALS.username,
  password: ADMIN_CREDENTIALS.password,
  admin: true,
};
export const APP_USER_CONFIG = {
  name: APP_CREDENTIALS.username,
  password: APP_CREDENTIALS.password,
  read: ["app/", "shared/"],
  write: ["app/"],
};

export const getLoginFlags = ({ username, password }: typeof ADMIN_CREDENTIALS) => [
  "--user",
  username,
  "--password",
  password,
];

export const createBasicAuthHeader = ({ username, password }: typeof ADMIN_CREDENTIALS) => ({
  authorization: `Basic ${Buffer.from(`${username}:${password}`).toString("base64")}`,
});

/** TLS on the client and admin ports, and mutual TLS on the Raft port. */
export function createTlsSettings({ cert, key, ca }: Certificate) {
  return {
    grpc_tls_server_cert: cert,
    grpc_tls_server_key: key,
    admin_tls_server_cert: cert,
    admin_tls_server_key: key,
    raft_config: { raft_tls_server_cert: cert, raft_tls_server_key: key, raft_tls_ca: ca },
  };
}
