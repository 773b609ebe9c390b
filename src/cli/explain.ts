import { RpcError } from "../common/errors.js";
import { SettingsReader } from "../spark/settings-reader.js";
import { keyOf } from "../spark/settings-tls.js";
import { SECRET_SOURCES } from "./exit.js";
import { settingsInForce } from "./settings-in-force.js";

// The library's errors name its options and its asks. An operator has flags, settings and files instead.

const REWORDINGS: readonly (readonly [RegExp, string])[] = [
  [/ \(ask( "[^"]*")? to "[^"]*"\)/g, ""],
  [/\. (Set|Check that both sides set) the `tls` option[^;]*/g, ""],
  [/ in the `tls` option| \(the `tls` option\)| \(`auth`\)/g, ""],
  [/\. Check auth\.secret \([\w.]+\)|: set the auth option \([\w.]+\)/g, ""],
  [/ or auth\.saslFallback/g, ""],
  [/auth\.mode/g, "--auth-mode"],
  [/auth\.engineVersion/g, "--auth-engine-version"],
  [/connectTimeoutMs \((\d+)\)/g, "$1 ms"],
];
const WRONG_NAME = /does not match certificate's altnames/;
const BAD_SETTING = /^Cannot use the setting "([^"]+)"/;
const ABOUT_OWN_KEY = /^spark\.ssl\.(rpc\.)?(keyStore|keyPassword|privateKey)/;
const OWN_KEY = /^spark\.ssl\.(rpc\.)?(keyStore|privateKey)$/;
const TLS_ENABLED = "spark.ssl.rpc.enabled";

/** `line` is the first line of the error's message. */
export function explain(error: unknown, line: string): string {
  if (!(error instanceof RpcError)) return line;
  const text = REWORDINGS.reduce((text, [pattern, words]) => text.replace(pattern, words), line);
  const settings = new SettingsReader(new Map([...settingsInForce].map(([key, { value }]) => [key, value])));
  const [, badKey] = BAD_SETTING.exec(line) ?? [];
  if (badKey !== undefined) return [text, ...aboutSetting(badKey)].join(". ");
  if (WRONG_NAME.test(line)) return `${text}. Spark checks only the chain; --tls-any-name does the same`;
  const isWebPort = line.includes("Worker's web port");
  if (isWebPort && error.code === "TLS_FAILED")
    return `${text}. ${aboutTrust(settings, "spark.ssl.standalone.")}`;
  const advice = [
    ...(error.code === "TLS_FAILED" || line.includes("`tls`") ? [aboutTls(settings)] : []),
    ...(error.code === "AUTH_FAILED" ? [aboutSecret(settings)] : []),
  ];
  return [text, ...advice].join(". ");
}

/** Names a setting as its user gave it. */
function origin(key: string): string {
  const { source, isFlag } = settingsInForce.get(key) ?? {};
  return isFlag ? String(source) : `${key} in ${source}`;
}

function aboutSetting(key: string): string[] {
  const source = settingsInForce.get(key)?.source;
  const advice = source === undefined ? [] : [`It comes from ${source}`];
  if (!ABOUT_OWN_KEY.test(key)) return advice;
  // One of these settings falls back on another, so all of them must go.
  const flags = [...settingsInForce.keys()]
    .filter((each) => OWN_KEY.test(each))
    .map((each) => `--client-conf ${each}=`);
  return [...advice, `Spark asks no client for a key, so you can do without: ${flags.join(" ")}`];
}

function aboutTls(settings: SettingsReader): string {
  if (settings.boolean(TLS_ENABLED))
    return `TLS is turned on by ${origin(TLS_ENABLED)}. ${aboutTrust(settings)}`;
  if (settingsInForce.has(TLS_ENABLED)) return `TLS is turned off by ${origin(TLS_ENABLED)}`;
  const files = new Set(
    [...settingsInForce.values()].flatMap(({ source, isFile }) => (isFile ? source : [])),
  );
  const where = files.size > 0 ? ` in ${[...files].join(" or ")}` : "";
  return `TLS is off, since ${TLS_ENABLED} is not set${where}. Set it, or give --client-conf ${TLS_ENABLED}=true`;
}

function aboutTrust(settings: SettingsReader, prefix?: string): string {
  const names = ["trustStore", "certChain"];
  const keys = [
    ...names.map((name) => keyOf(settings, name, prefix)),
    ...[...names, "keyStore"].map((name) => keyOf(settings, name)),
  ];
  const key = keys.find((each) => settingsInForce.has(each));
  if (key) return `The trusted certificates come from ${origin(key)}`;
  return "Only public authorities are trusted. Give yours with --tls-ca";
}

function aboutSecret(settings: SettingsReader): string {
  const key = settings.firstOf("spark.authenticate.secret", "spark.authenticate.secret.file");
  if (!settingsInForce.has(key)) return `No secret is given. Use ${SECRET_SOURCES}`;
  if (settings.boolean("spark.authenticate")) return `The secret comes from ${origin(key)}`;
  const why = settingsInForce.has("spark.authenticate")
    ? `${origin("spark.authenticate")} is false`
    : "spark.authenticate is not set";
  return `The secret from ${origin(key)} is not used, since ${why}`;
}
