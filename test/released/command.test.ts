import { execFileSync } from "node:child_process";
import { join } from "node:path";
import { expect, test } from "vitest";
import { manifestOf, RELEASE, TODAY } from "./support/packages.js";

type Help = (command: string[]) => string;

function helpOf(folder: string): Help {
  const program = join(folder, manifestOf(folder).bin.flintwire);
  return (command) => execFileSync(process.execPath, [program, ...command, "--help"], { encoding: "utf8" });
}

/** Each command with its required arguments, and each spelling of a flag with the values that it takes. */
function offers(help: Help, command: string[] = []): string[] {
  const text = help(command);
  const usage = /^Usage:.*/.exec(text)?.[0] ?? "";
  const required = usage.match(/<.*?>/g) ?? [];
  const all = usage.replace("[options]", "").match(/[<[].*?[>\]]/g) ?? [];
  const own = [`needs ${required.length} arguments`, ...all.map((_, i) => `takes argument ${i + 1}`)];
  const below: string[] = [];
  for (const [, term = "", about = ""] of text.matchAll(/^ {2}(\S.*?)(?: {2}|$)(.*(?:\n {3,}.*)*)/gm)) {
    const [name = ""] = term.split(" ");
    const choices = /\(choices:([^)]*)/.exec(about)?.[1]?.match(/".*?"/g) ?? [];
    if (name.startsWith("-")) {
      const values = [term.includes("<") ? " <value>" : "", ...choices.map((choice) => ` ${choice}`)];
      for (const flag of term.match(/(?<!\S)-[\w-]+/g) ?? [])
        own.push(...values.map((value) => flag + value));
    } else if (usage.endsWith("[command]") && name !== "help") {
      below.push(...offers(help, [...command, name]));
    }
  }
  return [...own.map((offer) => [...command, offer].join(" ")), ...below];
}

const released = offers(helpOf(RELEASE));

function lostIn(help: Help): string[] {
  const offered = new Set(offers(help));
  return released.filter((offer) => !offered.has(offer));
}

test("the command offers the released subcommands, arguments and flags", () => {
  expect(lostIn(helpOf(TODAY))).toEqual([]);
});

test("the check finds what an edited help has lost", () => {
  const edited: Help = (command) =>
    helpOf(RELEASE)(command)
      .replace("-f, --force", "--force")
      .replace("[destination]", "<destination>")
      .replace("--interval <seconds>", "--interval")
      .replace(command[0] === "ping" ? '"sasl",' : /^ {2}memory .*/m, "");
  const lost = lostIn(edited);
  expect(lost).toContain("driver memory --master <value>");
  expect(lost.filter((offer) => !offer.startsWith("driver memory"))).toEqual([
    'ping --auth-mode "sasl"',
    "get needs 1 arguments",
    "get -f",
    "top --interval <value>",
    "block needs 2 arguments",
    "block -f",
  ]);
});
