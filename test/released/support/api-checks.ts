// Turns the release's API reports into modules that compile only if a package still offers that API.
// Inside a released declaration, an exported name stands for today's type, as it does in a user's program.
// So no class is compared with its older self, and each name answers only for its own members.
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { ENTRIES, RELEASE } from "./packages.js";
import { withoutBreaks } from "./upgrade-steps.js";

/** Types that programs only make, which may accept more than they did. */
const MADE =
  /Options$|^(Hooks|Implementation|Interceptor|Logger|Schema|RpcHandler|StreamManager|Submission|SparkSettings|RpcErrorCode)$/;
/** Types that programs both make and read. They only read all the others, which may offer more than they did. */
const MADE_AND_READ =
  /^(RpcAddress|Metadata|ScalaLine|Delivery|PeerIdentity|Auth(enticator|Result|Step)|StreamCipher|MergedBlockMeta(Request)?|BlockLocation|SparkConfOptions)$/;

const HANDLER = "(message: { n: number }) => Promise<{ at: Date; lines: AsyncGenerator<string>; f(): void }>";
const PROTOCOL = `{ receiveAndReply: { get: ${HANDLER} }; receive: (line: string) => void }`;
/** What a generic is tried with. A type that is not listed takes a protocol. */
const TYPE_ARGUMENTS: Record<string, string> = {
  Accepts: "string",
  Audited: `{ get: ${HANDLER} }, (message: { f(): void }) => void`,
  CaseClass: '"Ping", { n: number }',
  defineEndpoint: `{ get: ${HANDLER} }, (line: string) => void`,
  Detached: "string",
  FamilyOptions: "Fence",
  Field: "string",
  Infer: "Field<string>",
  MessageOf: HANDLER,
  // A typed ref's contract is under a private symbol. The release's tests of inference cover those.
  Methods: "Ref",
  methods: "Ref",
  Remote: `Awaited<ReturnType<${HANDLER}>>`,
  ReplyOf: HANDLER,
  RpcEnv: "RpcAddress",
  Schema: "string, number",
};

const HEAD = /^(export )?(interface|type|class|function|const) (\w+)/;
const MEMBER = /^ {4}\S(?:.*[^;\n]\n(?: {5,}.*\n| {4}.*[^;\n]\n)*)?.*;\n/gm;
const METHOD = /^ {4}((?:static )?[\w.[\]]+\??)([<(].*)$/s;

const reports = ENTRIES.map((entry) => {
  const text = readFileSync(join(RELEASE, "api", `${entry.replace("/", "-")}.txt`), "utf8");
  const blocks = withoutBreaks(text).split(/(?<=\n)\n/);
  const declarations = blocks.flatMap((text) => {
    const [, exported, kind = "", name] = HEAD.exec(text) ?? [];
    return name ? [{ exported: Boolean(exported), kind, name, text }] : [];
  });
  return { entry, imports: blocks.filter((text) => text.startsWith("import ")), declarations };
});
type Declaration = (typeof reports)[number]["declarations"][number];

const exportsOf = ({ declarations }: (typeof reports)[number]) =>
  declarations.filter((each) => each.exported);

/** Module texts by file name. */
export function apiChecks(): Record<string, string> {
  const modules = reports.map((report) => {
    const homes = [...reports, report].flatMap((each) =>
      exportsOf(each).map(({ name }) => [name, each.entry]),
    );
    const homeOf = new Map(homes as [string, string][]);
    const lines = [
      ...report.imports,
      'import type { Fits, Lost, None, Strict } from "./relations.js";',
      ...[...homeOf].map(([name, entry]) => `import { ${name} } from "${entry}";`),
      ...report.declarations.filter(({ name }) => !homeOf.has(name)).map(({ text }) => `declare ${text}`),
      ...exportsOf(report).flatMap(checksOf),
    ];
    return [`${report.entry.replace("/", "-")}.ts`, lines.join("\n")];
  });
  const relations = readFileSync(new URL("relations.ts", import.meta.url), "utf8");
  return { ...Object.fromEntries(modules), "relations.ts": relations };
}

function checksOf({ kind, name, text }: Declaration): string[] {
  const then = `Released${name}`;
  const declared = text.replace(HEAD, `declare ${kind === "class" ? "interface" : kind} ${then}`);
  if (kind === "function" || kind === "const") {
    const args = name in TYPE_ARGUMENTS ? `<${TYPE_ARGUMENTS[name]}>` : "";
    return [declared, ...compare(name, `typeof ${then}${args}`, `typeof ${name}${args}`)];
  }
  const checks = typeArgumentsOf(name, text).flatMap((args, i) =>
    compare(`${name}_${i}`, then + args, name + args, MADE.test(name), MADE_AND_READ.test(name)),
  );
  if (kind === "type") return [declared, ...checks];

  const bodyAt = declared.search(/ \{\n( {4}\S|\})/);
  const head = declared.slice(0, bodyAt).replace(/ implements .*/, "");
  // A member under a private symbol is out of a program's reach.
  const members = (declared.slice(bodyAt).match(MEMBER) ?? []).filter(
    (member) => !/^ +readonly \[[A-Z]+\]/.test(member),
  );
  const isStatic = (member: string) => /^ +(static |constructor\()/.test(member);
  const instance = `${head} {\n${asProperties(members.filter((member) => !isStatic(member)))}}`;
  if (kind === "interface") return [instance, ...checks];
  const statics = asProperties(members.filter(isStatic))
    .replaceAll("static ", "")
    .replace(/constructor: \{ (.*?);\n\};/s, `new $1: ${name};`);
  return [instance, ...checks, ...compare(`${name}_statics`, `{ ${statics} }`, `typeof ${name}`)];
}

function typeArgumentsOf(name: string, text: string): string[] {
  const parameters = new RegExp(`^export \\w+ ${name}<(.*?)>(?: =| \\{| extends)`, "s").exec(text)?.[1];
  if (parameters === undefined) return [""];
  const hasDefaults = parameters.split(", ")[0]?.includes(" = ");
  return [`<${TYPE_ARGUMENTS[name] ?? PROTOCOL}>`, ...(hasDefaults ? [""] : [])];
}

/** The compiler compares the parameters of a property strictly, and those of a method loosely. */
function asProperties(members: readonly string[]): string {
  const overloads = new Map<string, string>();
  const fields = members.filter((member) => {
    const [, name, signature] = METHOD.exec(member) ?? [];
    if (name) overloads.set(name, (overloads.get(name) ?? "") + signature);
    return !name;
  });
  return [...fields, ...[...overloads].map(([name, all]) => `${name}: { ${all}};\n`)].join("");
}

function compare(label: string, then: string, now: string, onlyMade = false, alsoMade = false): string[] {
  return [
    `type ${label}_keeps = None<Lost<${then}, ${now}>>;`,
    onlyMade && !alsoMade ? "" : `type ${label}_gives = Fits<${now}, ${then}>;`,
    onlyMade || alsoMade ? `type ${label}_takes = Fits<${then}, Strict<${now}>>;` : "",
  ];
}
