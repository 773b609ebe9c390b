import { readFileSync } from "node:fs";
import { getProperties } from "properties-file";
import { messageOf } from "../common/errors.js";
import { quote } from "../common/text.js";
import { CommandError, EXIT } from "./exit.js";
import { warn } from "./output.js";

/** A line that is no comment, and has blanks after an odd number of backslashes. */
const BROKEN_CONTINUATION = /^\s*[^#!\s].*(?<!\\)(\\\\)*\\[ \t]+$/;
const NOT_UTF8 = /[\0\ufffd]/;
const QUOTED = /^("[^"]*"|'[^']*')\s*$/;
const INVISIBLE = /[\p{Z}\p{Cf}]/u;

/** Reads a Java properties file as Spark does: as UTF-8, with values trimmed. */
export function readProperties(path: string): Record<string, string> {
  try {
    return parseProperties(readFileSync(path, "utf8"));
  } catch (error) {
    throw new CommandError(EXIT.usage, `Cannot read the properties file ${quote(path)}: ${messageOf(error)}`);
  }
}

function parseProperties(text: string): Record<string, string> {
  const broken = text.split(/\r\n?|\n/).findIndex((line) => BROKEN_CONTINUATION.test(line));
  if (broken >= 0) throw new Error(`line ${broken + 1} has blanks after its backslash. Remove them`);
  const entries = Object.entries(getProperties(text));
  for (const [key, value] of entries) {
    if (NOT_UTF8.test(key + value)) throw new Error("it is not UTF-8. Save it in that encoding");
    if (INVISIBLE.test(key)) {
      throw new Error(
        `the name ${quote(key)} holds a no-break space or an invisible character. Type it again`,
      );
    }
    if (QUOTED.test(value)) warn(`As in Spark, the quotes around the value of ${quote(key)} are part of it`);
  }
  return Object.fromEntries(entries.map(([key, value]) => [key, trimBlanks(value)]));
}

/** An escaped line break at either end is meant, as in a record delimiter. */
function trimBlanks(value: string): string {
  return value.replace(/^[^\S\r\n]+|[^\S\r\n]+$/g, "");
}
