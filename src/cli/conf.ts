import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { messageOf } from "../common/errors.js";
import { quote } from "../common/text.js";
import type { AuthOptions } from "../security/index.js";
import type { Environment } from "../spark/settings-references.js";
import { CommandError, EXIT } from "./exit.js";
import { warn } from "./output.js";
import { addSettings, settingsInForce } from "./settings-in-force.js";

export type Conf = Record<string, string>;
export type { Environment };

const TLS_SWITCH = /^spark\.ssl\.(\w+\.)?enabled$/;

/** The flags that every command has. */
export interface CommonFlags {
  readonly conf?: readonly string[];
  readonly clientConf?: readonly string[];
  readonly tlsCa?: string;
  readonly tlsAnyName?: boolean;
  readonly propertiesFile?: string;
  readonly loadSparkDefaults?: boolean;
  readonly secretFile?: string;
  readonly authMode?: AuthOptions["mode"];
  readonly authEngineVersion?: string;
  readonly timeout?: number;
  readonly json?: boolean;
}

export interface MasterFlags extends CommonFlags {
  readonly master?: string;
}

/** The settings in force: the flags, then `--conf`, then the properties file, then spark-defaults.conf. */
export async function loadConf(flags: CommonFlags, environment: Environment = process.env): Promise<Conf> {
  const conf: Conf = {};
  for (const path of propertiesFiles(flags, environment)) {
    const { readProperties } = await import("./properties.js");
    addSettings(conf, onlySparks(Object.entries(readProperties(path))), {
      source: quote(path),
      isFile: true,
    });
  }
  addSettings(conf, onlySparks(splitSettings("--conf", flags.conf)), { source: "--conf" });
  addSettings(conf, authSettings(flags), { source: "--auth-mode", isFlag: true });
  addSecret(conf, flags, environment);
  return conf;
}

/** `conf` with the settings that are for this client alone, and so never reach a driver. */
export function clientConf(flags: CommonFlags, conf: Conf): Conf {
  // A command is over too soon to need its certificates again.
  const own: Conf = { "spark.ssl.rpc.trustStoreReloadingEnabled": "false" };
  for (const [key, value] of splitSettings("--client-conf", flags.clientConf)) {
    // A driver is always told the Master that it was submitted to.
    if (key === "spark.master" || !key.startsWith("spark.")) {
      const why = key === "spark.master" ? "Use --master" : "It is not a spark.* setting";
      throw new CommandError(EXIT.usage, `--client-conf cannot set ${quote(key)}. ${why}`);
    }
    addSettings(own, { [key]: value }, { source: "--client-conf" });
    if (value === "") settingsInForce.delete(key);
  }
  // An empty path would unset the trust store, and so trust every public authority.
  if (flags.tlsCa === "") throw new CommandError(EXIT.usage, "--tls-ca is empty. Give it a file's path");
  const origin = {
    source: flags.tlsCa === undefined ? "--tls-any-name" : `--tls-ca ${quote(flags.tlsCa)}`,
    isFlag: true,
  };
  // Whoever gives a TLS flag expects TLS. Only settings can say that it is for the web ports alone.
  const isTlsDecided = Object.keys({ ...conf, ...own }).some((key) => TLS_SWITCH.test(key));
  if ((flags.tlsCa !== undefined || flags.tlsAnyName) && !isTlsDecided)
    addSettings(own, { "spark.ssl.rpc.enabled": "true" }, origin);
  if (flags.tlsCa !== undefined) {
    const stores = {
      "spark.ssl.rpc.trustStore": flags.tlsCa,
      "spark.ssl.standalone.trustStore": flags.tlsCa,
    };
    addSettings(own, stores, origin);
  }
  return Object.fromEntries(Object.entries({ ...conf, ...own }).filter(([key]) => own[key] !== ""));
}

export function masterUrlOf(flags: MasterFlags, conf: Conf, environment: Environment = process.env): string {
  const url = flags.master ?? conf["spark.master"] ?? environment.MASTER;
  if (url) return url;
  throw new CommandError(
    EXIT.usage,
    "No Master is given. Use --master spark://host:port, or set spark.master",
  );
}

/** Weakest first. As in spark-submit, a named file replaces the default one. */
export function propertiesFiles(flags: CommonFlags, environment: Environment = process.env): string[] {
  const named = flags.propertiesFile === undefined ? [] : [flags.propertiesFile];
  if (named.length > 0 && !flags.loadSparkDefaults) return named;
  const folder =
    environment.SPARK_CONF_DIR || (environment.SPARK_HOME && join(environment.SPARK_HOME, "conf"));
  const defaults = folder && join(folder, "spark-defaults.conf");
  return defaults && existsSync(defaults) ? [defaults, ...named] : named;
}

function splitSettings(flag: string, settings: readonly string[] = []): [string, string][] {
  return settings.map((setting, index) => {
    const equals = setting.indexOf("=");
    // The text is not shown, as it may be a secret that lost its key.
    if (equals < 1) throw new CommandError(EXIT.usage, `${flag} number ${index + 1} is not KEY=VALUE`);
    return [setting.slice(0, equals), setting.slice(equals + 1)];
  });
}

function onlySparks(settings: readonly (readonly [string, string])[]): Conf {
  const conf: Conf = {};
  for (const [key, value] of settings) {
    if (key.startsWith("spark.")) conf[key] = value;
    else warn(`Ignoring ${quote(key)}, which is not a spark.* setting`);
  }
  return conf;
}

/** The flags mean what an env's `auth` option does. So, unlike Spark's, their AES never falls back to SASL. */
function authSettings({ authMode, authEngineVersion }: CommonFlags): Conf {
  const conf: Conf = {};
  if (authEngineVersion) conf["spark.network.crypto.authEngineVersion"] = authEngineVersion;
  if (!authMode) return conf;
  conf["spark.authenticate"] = "true";
  conf["spark.network.crypto.enabled"] = String(authMode !== "sasl");
  if (authMode === "sasl") return conf;
  conf["spark.network.crypto.cipher"] = authMode === "aes-gcm" ? "AES/GCM/NoPadding" : "AES/CTR/NoPadding";
  conf["spark.network.crypto.saslFallback"] = "false";
  return conf;
}

function addSecret(conf: Conf, { secretFile }: CommonFlags, environment: Environment): void {
  const variable = ["FLINTWIRE_SECRET", "_SPARK_AUTH_SECRET"].find((name) => environment[name]);
  const source = secretFile === undefined ? variable : `--secret-file ${quote(secretFile)}`;
  if (source === undefined) return;
  const secret = secretFile === undefined ? (environment[source] as string) : readSecret(secretFile);
  const turnsOn = secretFile !== undefined || conf["spark.authenticate"] === undefined;
  const settings = { ...(turnsOn && { "spark.authenticate": "true" }), "spark.authenticate.secret": secret };
  addSettings(conf, settings, { source, isFlag: true });
}

function readSecret(path: string): string {
  try {
    const secret = new TextDecoder("utf-8", { fatal: true }).decode(readFileSync(path)).trim();
    if (secret === "") throw new Error("it is empty");
    return secret;
  } catch (error) {
    throw new CommandError(EXIT.usage, `Cannot read the secret file ${quote(path)}: ${messageOf(error)}`);
  }
}
