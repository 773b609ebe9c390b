import type { SecureContextOptions, TlsOptions } from "node:tls";
import { badSetting, type SettingsReader } from "./settings-reader.js";

export type SparkTlsOptions = SecureContextOptions & Pick<TlsOptions, "requestCert">;

const PREFIX = "spark.ssl.rpc.";
const KNOWN = new Set([
  ...["enabled", "protocol", "enabledAlgorithms", "needClientAuth"],
  ...["privateKey", "privateKeyPassword", "certChain"],
  ...["keyStore", "keyStorePassword", "keyPassword", "keyStoreType"],
  ...["trustStore", "trustStorePassword", "trustStoreType"],
  ...["trustStoreReloadingEnabled", "trustStoreReloadIntervalMs"],
  // These choose the JVM's TLS library and a web UI's port, and say nothing about security.
  ...["openSslEnabled", "port"],
]);
const JKS_MAGIC = "feedfeed";
const TLS_13_SUITE = /^TLS_(AES_128_GCM_SHA256|AES_256_GCM_SHA384|CHACHA20_POLY1305_SHA256)$/;
const TLS_12_SUITE = /^TLS_(ECDHE_RSA|ECDHE_ECDSA|DHE_RSA)_WITH_AES_(128_GCM_SHA256|256_GCM_SHA384)$/;

/** Node's TLS options for `spark.ssl.rpc.*`, or undefined if TLS is off. */
export function tlsFromSettings(settings: SettingsReader): SparkTlsOptions | undefined {
  // Unlike the rest, `enabled` is not inherited from spark.ssl.
  if (!settings.boolean(`${PREFIX}enabled`)) return undefined;
  const unknown = settings.keys.find((key) => key.startsWith(PREFIX) && !KNOWN.has(key.slice(PREFIX.length)));
  if (unknown) throw badSetting(unknown, "there is no such TLS setting");
  const reloading = keyOf(settings, "trustStoreReloadingEnabled");
  if (settings.boolean(reloading)) throw badSetting(reloading, "flintwire reads its certificates only once");

  return {
    ...identity(settings),
    ...trust(settings),
    ...protocol(settings),
    ...ciphers(settings),
    ...(settings.boolean(keyOf(settings, "needClientAuth")) && { requestCert: true }),
  };
}

function keyOf(settings: SettingsReader, name: string): string {
  const own = PREFIX + name;
  return settings.firstOf(own, `spark.ssl.${name}`, own);
}

function identity(settings: SettingsReader): SecureContextOptions {
  const key = settings.file(keyOf(settings, "privateKey"));
  if (key) {
    const cert = settings.file(keyOf(settings, "certChain"));
    if (!cert) throw badSetting(keyOf(settings, "privateKey"), `it needs ${PREFIX}certChain as well`);
    return { key, cert, passphrase: settings.text(keyOf(settings, "privateKeyPassword")) };
  }
  const pfx = settings.file(keyOf(settings, "keyStore"));
  if (!pfx) return {};
  if (pfx.toString("hex", 0, 4) === JKS_MAGIC) {
    throw badSetting(keyOf(settings, "keyStore"), "Node cannot read JKS. Convert it to PKCS12 with keytool");
  }
  const passphrase = settings.text(keyOf(settings, "keyStorePassword"));
  if ((settings.text(keyOf(settings, "keyPassword")) ?? passphrase) !== passphrase) {
    throw badSetting(keyOf(settings, "keyPassword"), "Node needs it to be the same as keyStorePassword");
  }
  return { pfx, passphrase };
}

function trust(settings: SettingsReader): SecureContextOptions {
  const store = settings.file(keyOf(settings, "trustStore"));
  if (store && !store.includes("-----BEGIN CERTIFICATE-----")) {
    throw badSetting(
      keyOf(settings, "trustStore"),
      "Node cannot read a Java trust store. Export it with `keytool -list -rfc`, and name that PEM file instead",
    );
  }
  const ca = store ?? settings.file(keyOf(settings, "certChain"));
  return ca ? { ca } : {};
}

function protocol(settings: SettingsReader): SecureContextOptions {
  const version = settings.text(keyOf(settings, "protocol"))?.trim();
  if (version === undefined || version === "TLS") return {};
  if (version === "TLSv1.2" || version === "TLSv1.3") return { minVersion: version, maxVersion: version };
  throw badSetting(keyOf(settings, "protocol"), "it must be TLSv1.2 or TLSv1.3");
}

/** Java names cipher suites as IANA does, and Node as OpenSSL does. They agree for TLS 1.3 only. */
function ciphers(settings: SettingsReader): SecureContextOptions {
  const key = keyOf(settings, "enabledAlgorithms");
  const suites = settings.text(key)?.match(/[^\s,]+/g);
  if (!suites) return {};
  const names = suites.map((suite) => {
    if (TLS_13_SUITE.test(suite)) return suite;
    const [, exchange, cipher] = TLS_12_SUITE.exec(suite) ?? [];
    if (!exchange) throw badSetting(key, "it may list only TLS 1.3 suites, and (EC)DHE suites with AES-GCM");
    return `${exchange}-AES${cipher}`.replaceAll("_", "-");
  });
  // Given only TLS 1.2 suites, Node would still offer TLS 1.3 with its own.
  const hasTls13 = suites.some((suite) => TLS_13_SUITE.test(suite));
  return { ciphers: names.join(":"), ...(!hasTls13 && { maxVersion: "TLSv1.2" }) };
}
