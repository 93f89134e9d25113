import { randomBytes, scrypt, timingSafeEqual } from "node:crypto";

/** The format name fixes the scrypt parameters, so a config file cannot demand a gigabyte per login. */
const FORMAT = "scrypt1";
const SCRYPT_PARAMETERS = { N: 2 ** 15, r: 8, p: 3, maxmem: 64 * 1024 * 1024 };
const SALT_BYTES = 16;
const HASH_BYTES = 32;
const PASSWORD_HASH_PATTERN = new RegExp(`^${FORMAT}:([\\w-]{22}):([\\w-]{43})$`);

/** Returns a value for `password_hash`, which needs no escaping in a shell or a TOML string. */
export async function hashPassword(password: string): Promise<string> {
  const salt = randomBytes(SALT_BYTES);
  const hash = await deriveKey(password, salt);
  return `${FORMAT}:${salt.toString("base64url")}:${hash.toString("base64url")}`;
}

export function isPasswordHash(text: string): boolean {
  return PASSWORD_HASH_PATTERN.test(text);
}

export async function matchesHash(password: string, passwordHash: string): Promise<boolean> {
  const [, salt, hash] = PASSWORD_HASH_PATTERN.exec(passwordHash) ?? [];
  if (salt === undefined || hash === undefined) return false;
  const derived = await deriveKey(password, Buffer.from(salt, "base64url"));
  return timingSafeEqual(derived, Buffer.from(hash, "base64url"));
}

function deriveKey(password: string, salt: Buffer): Promise<Buffer> {
  return new Promise((resolve, reject) => {
    scrypt(password.normalize(), salt, HASH_BYTES, SCRYPT_PARAMETERS, (error, hash) => {
      if (error) reject(error);
      else resolve(hash);
    });
  });
}
