import { type Command, InvalidArgumentError, Option } from "commander";

const LONGEST_SECONDS = 2_000_000;

/** The flags of every command that talks to an env. */
export function addEnvFlags(command: Command): Command {
  return command
    .optionsGroup("Common options:")
    .option("-c, --conf <key=value>", "a spark.* setting (repeatable)", collect)
    .option(
      "--client-conf <key=value>",
      "a setting that no driver gets; empty unsets it (repeatable)",
      collect,
    )
    .option("--properties-file <path>", "read settings from this file, not spark-defaults.conf")
    .option("--load-spark-defaults", "read spark-defaults.conf as well as --properties-file")
    .option("--secret-file <path>", "authenticate with the secret in this file")
    .addOption(
      new Option("--auth-mode <mode>", "the peer's auth.mode").choices(["sasl", "aes-ctr", "aes-gcm"]),
    )
    .addOption(new Option("--auth-engine-version <n>", "the peer's auth.engineVersion").choices(["1", "2"]))
    .option("--tls-ca <path>", "trust the certificates in this PEM, JKS or PKCS12 file")
    .option("--tls-any-name", "check a certificate's chain but not its name, as Spark does")
    .option("--timeout <seconds>", "time allowed for each request (default: 30)", seconds)
    .option("--json", "print JSON")
    .optionsGroup("Options:");
}

export function collect(value: string, earlier: string[] = []): string[] {
  return [...earlier, value];
}

export function seconds(text: string): number {
  if (Number(text) >= 0.001 && Number(text) <= LONGEST_SECONDS) return Number(text);
  throw new InvalidArgumentError("Expected a number of seconds above 0.");
}

export function count(text: string): number {
  if (/^[1-9]\d*$/.test(text)) return Number(text);
  throw new InvalidArgumentError("Expected a whole number above 0.");
}
