import { KeyObject, webcrypto } from "node:crypto";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { isIP } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
// @peculiar/x509 requires reflect-metadata to be loaded first.
import "reflect-metadata";
import * as x509 from "@peculiar/x509";
import { onTestFinished } from "vitest";

x509.cryptoProvider.set(webcrypto);

const ALGORITHM = { name: "ECDSA", namedCurve: "P-256", hash: "SHA-256" };

/** Paths of PEM files. */
export interface Certificate {
  readonly cert: string;
  readonly key: string;
  readonly ca: string;
}

const generateKeyPair = () => webcrypto.subtle.generateKey(ALGORITHM, true, ["sign", "verify"]);

/** Creates a CA, whose files are removed when the test ends. */
export async function createCertificateAuthority() {
  const directory = mkdtempSync(join(tmpdir(), "meta-tls-"));
  onTestFinished(() => rmSync(directory, { recursive: true, force: true }));
  const keys = await generateKeyPair();
  const root = await x509.X509CertificateGenerator.createSelfSigned({
    name: "CN=Test CA",
    keys,
    signingAlgorithm: ALGORITHM,
    extensions: [new x509.BasicConstraintsExtension(true, undefined, true)],
  });
  const ca = join(directory, "ca.pem");
  writeFileSync(ca, root.toString("pem"));
  let issuedCount = 0;

  /** Issues a certificate for both server and client use. Overwrites the files of `existing`, if given. */
  async function issue(hosts = ["localhost", "127.0.0.1"], existing?: Certificate): Promise<Certificate> {
    const name = `node-${++issuedCount}`;
    const { publicKey, privateKey } = await generateKeyPair();
    const names = hosts.map((value) => ({ type: isIP(value) ? ("ip" as const) : ("dns" as const), value }));
    const certificate = await x509.X509CertificateGenerator.create({
      subject: `CN=${name}`,
      issuer: root.subject,
      publicKey,
      signingKey: keys.privateKey,
      signingAlgorithm: ALGORITHM,
      extensions: [new x509.SubjectAlternativeNameExtension(names)],
    });
    const files = existing ?? {
      cert: join(directory, `${name}.pem`),
      key: join(directory, `${name}.key`),
      ca,
    };
    writeFileSync(files.cert, certificate.toString("pem"));
    writeFileSync(files.key, KeyObject.from(privateKey).export({ type: "pkcs8", format: "pem" }));
    return files;
  }
  return { ca, issue };
}
