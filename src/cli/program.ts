import { createRequire } from "node:module";
import { Command, Option } from "commander";
import { addClusterCommands } from "./cluster-commands.js";
import { CommandError, EXIT } from "./exit.js";
import { addEnvFlags, collect, count, seconds } from "./flags.js";
import { warn } from "./output.js";
import { REFUSED_FLAGS, SETTING_FLAGS } from "./submit-flags.js";

// Each command's code is loaded only when it runs, which keeps every start short.
const load = {
  block: () => import("./commands/block.js"),
  call: () => import("./commands/call.js"),
  declare: () => import("./commands/declare.js"),
  decommission: () => import("./commands/decommission.js"),
  driver: () => import("./commands/driver.js"),
  get: () => import("./commands/get.js"),
  logs: () => import("./commands/logs.js"),
  master: () => import("./commands/master.js"),
  ping: () => import("./commands/ping.js"),
  state: () => import("./commands/state.js"),
  submit: () => import("./commands/submit.js"),
  top: () => import("./commands/top.js"),
};

const EITHER_ID = "the id of an application, or of its driver";

/** `signal` fires when the user interrupts. */
export function createProgram(signal: AbortSignal): Command {
  const { version } = createRequire(import.meta.url)("flintwire/package.json") as { version: string };
  const program = new Command("flintwire")
    .description("Talk to flintwire endpoints and operate a standalone Spark cluster, without a JVM.")
    .version(version)
    .enablePositionalOptions()
    .exitOverride()
    .configureOutput({
      outputError: (text) =>
        warn(
          text
            .replace(/^error: /, "")
            .trim()
            .replaceAll("\n", " "),
        ),
    });
  addEnvCommands(program.commandsGroup("For any env:"), signal);
  addClusterCommands(program.commandsGroup("For a flintwire cluster:"), signal);
  addMasterCommands(program.commandsGroup("For Spark:"), signal);
  addDriverCommands(program, signal);
  program
    .command("declare")
    .description("print TypeScript declarations of JVM classes, from their class files")
    .argument("<class...>", "a class, a trait for those that extend it, or an object for those inside it")
    .requiredOption("--class-path <jars>", "as for java -cp, with dir/* in quotes")
    .action(async (names, flags) => (await load.declare()).declare(names, flags));
  return program;
}

function addEnvCommands(program: Command, signal: AbortSignal): void {
  command(program, "ping", "say whether an env answers, what it speaks and how fast")
    .argument("<address>", "host:port, or spark://name@host:port to look for an endpoint too")
    .action(async (address, flags) => (await load.ping()).ping(address, flags, signal));
  command(program, "ask", "ask an endpoint, and print its reply as JSON")
    .argument("<uri>", "spark://name@host:port")
    .argument("<json>", "the message, or - to read it from standard input")
    .action(async (uri, json, flags) => (await load.call()).ask(uri, json, flags, signal));
  command(program, "send", "send an endpoint a message that has no reply")
    .argument("<uri>", "spark://name@host:port")
    .argument("<json>", "the message, or - to read it from standard input")
    .action(async (uri, json, flags) => (await load.call()).send(uri, json, flags, signal));
  command(program, "get", "download a file that an env serves")
    .argument("<uri>", "such as spark://host:port/files/NAME")
    .argument("[destination]", "a file, a folder, or - for standard output", ".")
    .option("-f, --force", "replace a file that exists")
    .action(async (uri, destination, flags) => (await load.get()).get(uri, destination, flags, signal));
  command(program, "top", "show a live table of an env that has serveStats on")
    .argument("<address>", "host:port")
    .option("--interval <seconds>", "time between updates", seconds, 1)
    .option("-n, --count <updates>", "stop after this many (default: 1, or no end on a terminal)", count)
    .action(async (address, flags) => (await load.top()).top(address, flags, signal));
}

function addMasterCommands(program: Command, signal: AbortSignal): void {
  masterCommand(program, "state", "list a Master's workers, applications and drivers")
    .option("--show-secrets", "leave secrets and environments in the JSON")
    .action(async (flags) => (await load.state()).state(flags, signal));
  addSubmit(program, signal);
  masterCommand(program, "status", "show the state of a driver")
    .argument("<driver-id>")
    .option("--wait", "follow the driver to its end, and fail if it does")
    .addOption(deadlineOption())
    .action(async (id, flags) => (await load.master()).status(id, flags, signal));
  masterCommand(program, "logs", "print a driver's output, from its Worker's web port")
    .argument("<driver-id>")
    .option("-f, --follow", "go on until the driver ends")
    .option("--stderr", "print its standard error, where Spark logs")
    .option("--show-secrets", "do not redact the command line that the log begins with")
    .action(async (id, flags) => (await load.logs()).logs(id, flags, signal));
  masterCommand(program, "kill", "kill a driver")
    .argument("<driver-id>")
    .option("--wait", "return only when the driver has ended")
    .addOption(deadlineOption())
    .action(async (id, flags) => (await load.master()).kill(id, flags, signal));
  masterCommand(program, "decommission", "decommission the workers on some hosts")
    .argument("<host...>")
    .action(async (hosts, flags) => (await load.decommission()).decommission(hosts, flags, signal));
  masterCommand(program, "block", "download a cached or a shuffle block")
    .argument("<id>", EITHER_ID)
    .argument("<block>", "rdd_RDD_PARTITION or shuffle_SHUFFLE_MAP_REDUCE")
    .argument("[destination]", "a file, a folder, or - for standard output", ".")
    .option("--executor <id>", "the executor that has the block (default: any)")
    .option("--from <host:port>", "a shuffle service or a block port, to ask with no Master")
    .option("-f, --force", "replace a file that exists")
    .action(async (id, name, destination, flags) =>
      (await load.block()).block([id, name, destination], flags, signal),
    );
}

function addSubmit(program: Command, signal: AbortSignal): void {
  const submit = masterCommand(program, "submit", "run an application in cluster mode, as spark-submit does")
    .argument("<jar>", "a path or URI that the Worker can open")
    .argument("[args...]", "everything after the jar goes to the application")
    .passThroughOptions()
    .option("--class <name>", "the application's main class (default: the one in the jar's manifest)")
    .option("--supervise", "restart the driver when it fails")
    .option("--env <name[=value]>", "give the driver a variable (repeatable)", collect)
    .option("--wait", "follow the driver to its end, and fail if it does")
    .addOption(deadlineOption())
    .option("-v, --verbose", "show what the driver is given, redacted");
  const settings: Record<string, string> = {};
  for (const { flag, value, setting } of SETTING_FLAGS) {
    submit.option(`--${flag} <${value}>`, `sets ${setting}`).on(`option:${flag}`, (given: string) => {
      settings[setting] = given;
    });
  }
  for (const [flag, reason] of Object.entries(REFUSED_FLAGS)) {
    submit.addOption(new Option(`--${flag} [value]`).hideHelp()).on(`option:${flag}`, () => {
      throw new CommandError(EXIT.usage, `--${flag} is not supported: ${reason}`);
    });
  }
  submit.action(async (jar, args, flags) =>
    (await load.submit()).submit([jar, ...args], { ...flags, settings }, signal),
  );
}

function addDriverCommands(program: Command, signal: AbortSignal): void {
  const driver = program.command("driver").description("look inside the driver of a running application");
  masterCommand(driver, "threads", "dump the driver's threads")
    .argument("<id>", EITHER_ID)
    .action(async (id, flags) => (await load.driver()).threads(id, flags, signal));
  masterCommand(driver, "memory", "show the storage memory of the driver and its executors")
    .argument("<id>", EITHER_ID)
    .action(async (id, flags) => (await load.driver()).memory(id, flags, signal));
  masterCommand(driver, "conf", "show the application's settings")
    .argument("<id>", EITHER_ID)
    .option("--show-secrets", "do not redact")
    .action(async (id, flags) => (await load.driver()).conf(id, flags, signal));
}

function command(parent: Command, name: string, description: string): Command {
  return addEnvFlags(parent.command(name).description(description));
}

function masterCommand(parent: Command, name: string, description: string): Command {
  return command(parent, name, description).option("--master <url>", "spark://host:port[,host:port]");
}

function deadlineOption(): Option {
  return new Option("--deadline <seconds>", "--wait, but for no longer than this")
    .argParser(seconds)
    .implies({ wait: true });
}
