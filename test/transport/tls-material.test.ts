import { copyFileSync, readFileSync, writeFileSync } from "node:fs";
import { expect, test } from "vitest";
import { TlsMaterial } from "../../src/transport/tls-material.ts";
import { type Certificate, createCertificateAuthority } from "../support/certificates.ts";

const loadMaterial = ({ cert, key, ca }: Partial<Certificate>) =>
  TlsMaterial.load({
    cert: { setting: "the_cert", path: cert },
    key: { setting: "the_key", path: key },
    ca: { setting: "the_ca", path: ca },
  });

test("TLS is disabled without files, and an incomplete or mismatched pair is an error that names the setting", async () => {
  const authority = await createCertificateAuthority();
  const [{ cert, key, ca }, other] = [await authority.issue(), await authority.issue()];

  expect(loadMaterial({ cert: "", key: "" })).toBeUndefined();
  expect(() => loadMaterial({ cert })).toThrow("the_cert is set but the_key is not");
  expect(() => loadMaterial({ key })).toThrow("the_key is set but the_cert is not");
  expect(() => loadMaterial({ ca })).toThrow("the_ca is set but the_cert is not");
  expect(() => loadMaterial({ cert, key: other.key })).toThrow("does not belong to the certificate");
  expect(() => loadMaterial({ cert: key, key })).toThrow("Set the_cert to a readable PEM file");
  expect(() => loadMaterial({ cert, key: `${key}.absent` })).toThrow("Set the_key to a readable PEM file");
  expect(() => loadMaterial({ cert, key, ca: key })).toThrow("Set the_ca to a readable PEM file");
  expect(() => loadMaterial({ cert, key: readFileSync(key, "utf8") })).toThrow(
    /^the_key holds PEM text[^-]*$/,
  );
});

test("files saved with a BOM and CRLF are loaded", async () => {
  const files = await (await createCertificateAuthority()).issue();
  for (const path of Object.values(files)) {
    writeFileSync(path, `\ufeff${readFileSync(path, "utf8").replaceAll("\n", "\r\n")}`);
  }

  expect(loadMaterial(files)).toBeDefined();
});

test("a reload in the middle of a renewal keeps the old pair, and the next reload loads the new pair", async () => {
  const authority = await createCertificateAuthority();
  const [files, renewed] = [await authority.issue(), await authority.issue()];
  const material = loadMaterial(files);
  const optionsBefore = material.options;
  const changes: Buffer[] = [];
  material.onChange(({ cert }) => changes.push(cert));
  expect(material.reload()).toBe(false);

  copyFileSync(renewed.cert, files.cert);
  expect(() => material.reload()).toThrow("does not belong");
  expect(material.options).toBe(optionsBefore);

  copyFileSync(renewed.key, files.key);
  expect(material.reload()).toBe(true);
  expect(changes).toEqual([readFileSync(renewed.cert)]);
});
