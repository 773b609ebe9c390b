import type { SecureContextOptions, TlsOptions } from "node:tls";
import { ifPossible, RpcError } from "../common/errors.js";
import {
  authoritiesOf,
  identityOf,
  parseCertificate,
  readStore,
  rootsOf,
  type Store,
  WrongPassword,
} from "./key-stores/index.js";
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
/** The variables in which a Worker hands these passwords to its drivers. */
const PASSWORD_VARIABLES = {
  keyPassword: "_SPARK_SSL_RPC_KEY_PASSWORD",
  keyStorePassword: "_SPARK_SSL_RPC_KEY_STORE_PASSWORD",
  privateKeyPassword: "_SPARK_SSL_RPC_PRIVATE_KEY_PASSWORD",
  trustStorePassword: "_SPARK_SSL_RPC_TRUST_STORE_PASSWORD",
} as const;
const PEM_START = "-----BEGIN CERTIFICATE-----";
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

/** Whom to trust at a daemon's web port. Empty if its settings name no trust store. */
export function webTrustFromSettings(settings: SettingsReader): SecureContextOptions {
  return trust(settings, "spark.ssl.standalone.");
}

/** Whether a driver with these settings would be given a PEM file where Java needs a store. */
export function hasPemTrustStore(settings: SettingsReader): boolean {
  if (!settings.boolean(`${PREFIX}enabled`) || settings.text(keyOf(settings, "privateKey"))) return false;
  const file = ifPossible(() => settings.file(keyOf(settings, "trustStore")));
  return file !== undefined && isPem(file);
}

/** A setting falls back on its namesake in spark.ssl, but only while that is enabled. */
export function keyOf(settings: SettingsReader, name: string, prefix: string = PREFIX): string {
  const own = prefix + name;
  return settings.boolean("spark.ssl.enabled") ? settings.firstOf(own, `spark.ssl.${name}`, own) : own;
}

/** In Spark's order: the setting itself, its variable, and then what it inherits. */
function passwordOf(
  settings: SettingsReader,
  name: keyof typeof PASSWORD_VARIABLES,
  prefix = PREFIX,
): string | undefined {
  const variable = settings.environment[PASSWORD_VARIABLES[name]];
  const inherited = (): string | undefined => settings.text(keyOf(settings, name, prefix));
  return settings.text(prefix + name) ?? (variable?.trim() ? variable : inherited());
}

function identity(settings: SettingsReader): SecureContextOptions {
  const key = settings.file(keyOf(settings, "privateKey"));
  if (key) {
    const cert = settings.file(keyOf(settings, "certChain"));
    if (!cert) throw badSetting(keyOf(settings, "privateKey"), `it needs ${PREFIX}certChain as well`);
    return { key, cert, passphrase: passwordOf(settings, "privateKeyPassword") };
  }
  const file = settings.file(keyOf(settings, "keyStore"));
  return file ? useStore(settings, "keyStore", PREFIX, file, (store) => unlock(settings, store)) : {};
}

/** The store's first key. Its roots are trusted unless another setting says whom to trust. */
function unlock(settings: SettingsReader, store: Store): SecureContextOptions {
  const entry = store.keys.find(({ chain }) => chain.length > 0);
  if (!entry) throw new RpcError("INVALID_OPTION", "it holds no key with a certificate");
  const password = passwordOf(settings, "keyPassword") ?? passwordOf(settings, "keyStorePassword");
  const unlocked = identityOf(entry, password ?? "");
  if (!unlocked) throw new WrongPassword("key");
  const ca = rootsOf(store);
  return { ...unlocked, ...(ca.length > 0 && { ca }) };
}

function trust(settings: SettingsReader, prefix = PREFIX): SecureContextOptions {
  const file = settings.file(keyOf(settings, "trustStore", prefix));
  if (!file) {
    const ca = settings.file(keyOf(settings, "certChain", prefix));
    return ca ? { ca } : {};
  }
  if (isPem(file)) {
    if (isWholePem(file)) return { ca: file };
    throw badSetting(keyOf(settings, "trustStore", prefix), "a certificate in its file is damaged");
  }
  return useStore(settings, "trustStore", prefix, file, (store) => {
    const ca = authoritiesOf(store);
    if (ca.length === 0) throw new RpcError("INVALID_OPTION", "it holds no certificate");
    // Java trusts each certificate in the store, whether or not it is a root.
    return { ca, allowPartialTrustChain: true };
  });
}

function isPem(file: Buffer): boolean {
  return file.includes(PEM_START);
}

/** Node passes over a damaged certificate without a word, and later blames the peer's. */
function isWholePem(file: Buffer): boolean {
  const [, ...blocks] = file.toString().split(PEM_START);
  return blocks.every((block) => ifPossible(() => parseCertificate(Buffer.from(PEM_START + block))));
}

/** Opens a store for `use`, and blames a failure on the setting that can mend it. */
function useStore<T>(
  settings: SettingsReader,
  name: "keyStore" | "trustStore",
  prefix: string,
  file: Buffer,
  use: (store: Store) => T,
): T {
  try {
    return use(readStore(file, passwordOf(settings, `${name}Password`, prefix)));
  } catch (error) {
    if (!(error instanceof RpcError)) throw error;
    if (error instanceof WrongPassword) {
      const password = error.of === "key" ? "keyPassword" : `${name}Password`;
      throw settings.refusal(keyOf(settings, password, prefix), error.message);
    }
    const verdict = error.code === "UNDECODABLE" ? "its file is damaged, or no store: " : "";
    throw badSetting(keyOf(settings, name, prefix), verdict + error.message);
  }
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
  // As Spark does, this passes over the suites that it lacks.
  const names = suites.flatMap((suite) => {
    if (TLS_13_SUITE.test(suite)) return suite;
    const [, exchange, cipher] = TLS_12_SUITE.exec(suite) ?? [];
    return exchange ? `${exchange}-AES${cipher}`.replaceAll("_", "-") : [];
  });
  if (names.length === 0)
    throw badSetting(key, "it must list a TLS 1.3 suite, or an (EC)DHE suite with AES-GCM");
  // Given only TLS 1.2 suites, Node would still offer TLS 1.3 with its own.
  const hasTls13 = suites.some((suite) => TLS_13_SUITE.test(suite));
  return { ciphers: names.join(":"), ...(!hasTls13 && { maxVersion: "TLSv1.2" }) };
}
