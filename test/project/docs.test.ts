import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdirSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { request } from "node:http";
import { basename, dirname, join } from "node:path";
import { createInterface } from "node:readline";
import { text } from "node:stream/consumers";
import { promisify } from "node:util";
import { beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { examplesIn } from "../../scripts/doc-examples.js";
import { brokenLinks } from "../../scripts/doc-links.js";

const run = promisify(execFile);
const FOLDER = "build/docs";
const manual = readdirSync("docs").filter((name) => name.endsWith(".md"));
const pages = ["README.md", ...manual.map((name) => join("docs", name))];
const examples = pages.flatMap((page) =>
  examplesIn(page).map((example) => ({
    ...example,
    path: join(FOLDER, basename(page, ".md"), example.file),
  })),
);
const tutorial = readFileSync("docs/tutorial.md", "utf8");
const inTutorial = { cwd: join(FOLDER, "tutorial"), timeout: 50_000 };

/** Starts a program from the tutorial's folder. `nextLine` gives undefined once it has exited. */
function start(...args) {
  const env = { ...process.env, POD_IP: "127.0.0.1", FLINTWIRE_SECRET: "only for this test" };
  const child = spawn(process.execPath, args, { ...inTutorial, env, stdio: ["ignore", "pipe", "inherit"] });
  onTestFinished(() => void child.kill("SIGKILL"));
  const lines = createInterface(child.stdout)[Symbol.asyncIterator]();
  return { child, nextLine: async () => (await lines.next()).value };
}

async function startReplica() {
  const { child, nextLine } = start("server.js", "0");
  return { child, uri: await nextLine() };
}

describe("the examples in the docs", () => {
  let compilerOutput = "";

  beforeAll(async () => {
    rmSync(FOLDER, { recursive: true, force: true });
    for (const { path, code } of examples) {
      mkdirSync(dirname(path), { recursive: true });
      writeFileSync(path, code);
    }
    const { compilerOptions } = JSON.parse(tutorial.match(/^```json\n(.*?)^```$/ms)[1]);
    const config = { compilerOptions: { ...compilerOptions, rootDir: "." } };
    writeFileSync(join(FOLDER, "tsconfig.json"), JSON.stringify(config));
    compilerOutput = await run("npx", ["tsc", "-p", FOLDER]).then(
      () => "",
      (error) => error.stdout || error.message,
    );
  });

  test("compile", () => expect(compilerOutput).toBe(""));

  test.each(examples.filter(({ runs }) => runs).map(({ path }) => path))(
    "%s runs and exits",
    async (path) => {
      const program = basename(path).replace(/\.ts$/, ".js");
      await expect(
        run(process.execPath, [program], { cwd: dirname(path), timeout: 50_000 }),
      ).resolves.toBeDefined();
    },
  );

  test("the tutorial's client prints what the tutorial shows", async () => {
    const { uri } = await startReplica();
    const { stdout } = await run(process.execPath, ["client.js", uri], inTutorial);
    expect(stdout).toBe(tutorial.match(/^\$ node client\.js .*?\n(.*?)^```$/ms)[1]);
  });

  test("the tutorial's test passes", async () => {
    const args = ["--test", "--test-reporter=tap", "pricing.test.js"];
    expect((await run(process.execPath, args, inTutorial)).stdout).toContain("# pass 1\n");
  });

  test("the tutorial's shop uses three replicas, and outlasts a stop and a kill", async () => {
    const replicas = await Promise.all([startReplica(), startReplica(), startReplica()]);
    const shop = start("shop.js", ...replicas.map(({ uri }) => uri.split("@")[1]));
    async function nextPid() {
      const line = await shop.nextLine();
      expect(line).toMatch(/^300 from process \d+$/);
      return Number(line.split(" ").at(-1));
    }
    const pids = new Set();
    while (pids.size < 3) pids.add(await nextPid());

    const [stopped, killed, survivor] = replicas.map(({ child }) => child);
    stopped.kill("SIGINT");
    expect(await once(stopped, "exit")).toEqual([0, null]);
    killed.kill("SIGKILL");
    await once(killed, "exit");
    for (let inARow = 0; inARow < 5; ) inARow = (await nextPid()) === survivor.pid ? inARow + 1 : 0;
  });

  test("the deploying guide's web server answers a request that SIGTERM overtakes, ends its feeds and exits", async () => {
    const onFreePortsInMemory = readFileSync(join(FOLDER, "deploying/web.js"), "utf8")
      .replace(/port: \d+/g, "port: 0")
      .replace(/postgresStore\(.*?\)/, '(await import("flintwire/cluster")).memoryStore()');
    writeFileSync(join(FOLDER, "deploying/web-in-memory.js"), onFreePortsInMemory);
    const { child, nextLine } = start("../deploying/web-in-memory.js");
    const exit = once(child, "exit");
    let port: string | undefined;
    while (!port) port = /^Serving HTTP on (\d+)/.exec(await nextLine())?.[1];

    const room = `http://127.0.0.1:${port}/rooms/lobby`;
    const feed = await fetch(`${room}/events`);
    const post = request(room, { method: "POST", headers: { expect: "100-continue" } });
    await once(post, "continue");
    child.kill("SIGTERM");
    while (!(await nextLine()).startsWith("Stopping"));
    const [response] = await once(post.end("Hello"), "response");

    expect([response.statusCode, await text(response)]).toEqual([200, "1"]);
    await feed.text();
    expect(await exit).toEqual([0, null]);
  });
});

test("every link leads to a file that is packed, and to a heading in it", () => {
  expect(brokenLinks(".")).toEqual([]);
});

test("the manual's index lists every page", () => {
  const index = readFileSync("docs/README.md", "utf8");
  expect(manual.filter((name) => name !== "README.md" && !index.includes(`(${name})`))).toEqual([]);
});
