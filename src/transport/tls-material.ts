import { createPrivateKey, X509Certificate } from "node:crypto";
import { readFileSync } from "node:fs";
import { createSecureContext } from "node:tls";
import { isDeepStrictEqual } from "node:util";
import { MetaError, getErrorMessage } from "../common/errors.ts";

/** A PEM file, with the config key that names it. The path is empty or absent when that key is unset. */
export interface PemFile {
  readonly setting: string;
  readonly path: string | undefined;
}

export interface TlsFiles {
  readonly cert: PemFile;
  readonly key: PemFile;
  /** Only on the Raft port: the CA that signs the other members' certificates. */
  readonly ca?: PemFile | undefined;
}

/** In the format that `https.createServer` and `server.setSecureContext` accept. */
export interface TlsOptions {
  readonly cert: Buffer;
  readonly key: Buffer;
  readonly ca?: Buffer | undefined;
}

/** One port's certificate and key, which can be reloaded while the port is open. */
export class TlsMaterial {
  readonly #files: TlsFiles;
  readonly #listeners: ((options: TlsOptions) => void)[] = [];
  #options: TlsOptions;

  /**
   * Returns `undefined` if no file is configured. A partial configuration throws, and never falls back to plain text.
   */
  static load(files: TlsFiles): TlsMaterial | undefined {
    const configured = [files.cert, files.key, files.ca].find((file) => file?.path);
    if (!configured) return undefined;
    const missing = [files.cert, files.key].find((file) => !file.path);
    if (missing) {
      throw new MetaError(
        "INVALID_CONFIG",
        `${configured.setting} is set but ${missing.setting} is not. Set both for TLS, or neither for plain text.`,
      );
    }
    return new TlsMaterial(files);
  }

  private constructor(files: TlsFiles) {
    this.#files = files;
    this.#options = readOptions(files);
  }

  get options(): TlsOptions {
    return this.#options;
  }

  onChange(listener: (options: TlsOptions) => void): void {
    this.#listeners.push(listener);
  }

  /** Rereads the files, for new connections. Returns whether they changed. Invalid files throw and change nothing. */
  reload(): boolean {
    const options = readOptions(this.#files);
    if (isDeepStrictEqual(options, this.#options)) return false;
    this.#options = options;
    for (const listener of this.#listeners) listener(options);
    return true;
  }
}

function readOptions({ cert, key, ca }: TlsFiles): TlsOptions {
  const options = {
    cert: readPem(cert, "a certificate", checkCertificate),
    key: readPem(key, "a private key without a passphrase", createPrivateKey),
    ca: ca?.path ? readPem(ca, "a CA certificate", checkCertificate) : undefined,
  };
  if (!new X509Certificate(options.cert).checkPrivateKey(createPrivateKey(options.key))) {
    throw new MetaError(
      "INVALID_CONFIG",
      `the key in ${key.setting} does not belong to the certificate in ${cert.setting}. Give a matching pair.`,
    );
  }
  return options;
}

function readPem({ setting, path = "" }: PemFile, content: string, check: (pem: Buffer) => unknown): Buffer {
  if (path.includes("-----BEGIN")) {
    throw new MetaError("INVALID_CONFIG", `${setting} holds PEM text. Set it to the path of a file instead.`);
  }
  try {
    const pem = readFileSync(path);
    check(pem);
    return pem;
  } catch (cause) {
    throw new MetaError(
      "INVALID_CONFIG",
      `cannot use ${path} (${getErrorMessage(cause)}). Set ${setting} to a readable PEM file with ${content}.`,
      { cause },
    );
  }
}

/** Unlike `X509Certificate`, this rejects DER, which the TLS server would fail to load later. */
function checkCertificate(pem: Buffer): void {
  if (pem.length === 0) throw new Error("the file is empty");
  createSecureContext({ cert: pem });
}
