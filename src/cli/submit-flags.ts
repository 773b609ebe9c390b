import { quote } from "../common/text.js";
import type { Submission } from "../spark/submission.js";
import type { Conf, Environment, MasterFlags } from "./conf.js";
import { CommandError, EXIT } from "./exit.js";

export interface SettingFlag {
  readonly flag: string;
  readonly value: string;
  readonly setting: string;
  /** Read when neither the flag nor the setting is given. */
  readonly variable?: string;
}

/** spark-submit's flags that are short for a setting. */
export const SETTING_FLAGS: readonly SettingFlag[] = [
  { flag: "deploy-mode", value: "mode", setting: "spark.submit.deployMode", variable: "DEPLOY_MODE" },
  { flag: "name", value: "name", setting: "spark.app.name" },
  { flag: "jars", value: "list", setting: "spark.jars" },
  { flag: "files", value: "list", setting: "spark.files" },
  { flag: "archives", value: "list", setting: "spark.archives" },
  { flag: "driver-memory", value: "size", setting: "spark.driver.memory", variable: "SPARK_DRIVER_MEMORY" },
  { flag: "driver-cores", value: "count", setting: "spark.driver.cores" },
  { flag: "driver-java-options", value: "options", setting: "spark.driver.extraJavaOptions" },
  { flag: "driver-class-path", value: "path", setting: "spark.driver.extraClassPath" },
  { flag: "driver-library-path", value: "path", setting: "spark.driver.extraLibraryPath" },
  {
    flag: "executor-memory",
    value: "size",
    setting: "spark.executor.memory",
    variable: "SPARK_EXECUTOR_MEMORY",
  },
  {
    flag: "executor-cores",
    value: "count",
    setting: "spark.executor.cores",
    variable: "SPARK_EXECUTOR_CORES",
  },
  { flag: "total-executor-cores", value: "count", setting: "spark.cores.max" },
];

const NO_MAVEN = "set spark.jars.packages and its relatives with --conf, for the driver to resolve";
const NO_KERBEROS = "flintwire does not log in to Kerberos";

/** spark-submit's other flags, and why each is refused. */
export const REFUSED_FLAGS: Readonly<Record<string, string>> = {
  packages: NO_MAVEN,
  "exclude-packages": NO_MAVEN,
  repositories: NO_MAVEN,
  "py-files": "a standalone cluster runs no Python in cluster mode",
  "num-executors": "a standalone cluster takes --total-executor-cores and --executor-cores",
  queue: "only YARN has queues",
  principal: NO_KERBEROS,
  keytab: NO_KERBEROS,
  "proxy-user": "a driver runs as its Worker's user",
  remote: "Spark Connect is another protocol",
  verbose: '"flintwire state --json" shows what a driver was given',
  status: 'use "flintwire status"',
  kill: 'use "flintwire kill"',
};

export interface SubmitFlags extends MasterFlags {
  readonly class?: string;
  readonly supervise?: boolean;
  readonly env?: readonly string[];
  readonly wait?: boolean;
  /** The values of SETTING_FLAGS, by setting. */
  readonly settings: Readonly<Record<string, string | undefined>>;
}

/** A flag beats a setting, which beats a variable. */
export function toSubmission(
  [jar, ...args]: readonly [string, ...string[]],
  flags: SubmitFlags,
  given: Conf,
  environment: Environment = process.env,
): Submission {
  // spark-submit lets only the flag turn supervision on.
  const conf: Conf = { ...given, "spark.driver.supervise": String(flags.supervise ?? false) };
  for (const { setting, variable } of SETTING_FLAGS) {
    const value = flags.settings[setting] ?? given[setting] ?? (variable && environment[variable]);
    if (value !== undefined) conf[setting] = value;
  }
  if (flags.class === undefined && !/\.(py|r)$/i.test(jar)) {
    throw new CommandError(
      EXIT.usage,
      "--class is needed: only the Worker opens the jar, so its manifest is not read",
    );
  }
  const variables = (flags.env ?? []).map((entry) => toVariable(entry, environment));
  return { jar, mainClass: flags.class ?? jar, args, conf, environment: Object.fromEntries(variables) };
}

function toVariable(entry: string, environment: Environment): [string, string] {
  const [, name = "", value = environment[name]] = /^([^=]*)(?:=(.*))?$/s.exec(entry) ?? [];
  if (name !== "" && value !== undefined) return [name, value];
  throw new CommandError(
    EXIT.usage,
    `--env ${quote(name)} names no variable that is set. Use NAME or NAME=VALUE`,
  );
}
