import { once } from "node:events";
import { createServer } from "node:http";
import { writeJava } from "flintwire/java";
import { describe, expect, it, onTestFinished, vi } from "vitest";
import { REDACTED } from "../../src/spark/redaction.js";
import { WorkerWeb } from "../../src/spark/worker-web.js";
import { recorded, recordedSpark } from "../spark/recorded-spark.js";
import { flintwire, start } from "./run.js";

const RELEASE = "4.1.2";

/** Plays a Worker's web port. As a Worker does, it decodes each page of the log by itself. */
async function workerWeb(log: string) {
  const worker = { log: Buffer.from(log), executors: [], url: "" };
  const server = createServer((request, response) => {
    const { pathname, searchParams } = new URL(request.url, worker.url);
    if (pathname === "/json/") return void response.end(JSON.stringify({ executors: worker.executors }));
    const { length } = worker.log;
    const size = Number(searchParams.get("byteLength"));
    const from = Math.min(Math.max(Number(searchParams.get("offset") ?? length - size), 0), length);
    const to = Math.min(from + size, length);
    response.end(
      `==== Bytes ${from}-${to} of ${length} of /work/stdout ====\n${worker.log.subarray(from, to)}`,
    );
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => void server.close());
  worker.url = `http://127.0.0.1:${server.address().port}`;
  return worker;
}

/** A recorded Master whose one Worker has its web port at `url`. */
async function cluster(log: string, replies = {}) {
  const worker = await workerWeb(log);
  const { body } = recorded(RELEASE, "master-state-busy-reply");
  const [recordedUrl] = /http:\/\/127\.0\.0\.1:\d+/.exec(
    body.toString("latin1", body.indexOf("webUiAddress")),
  );
  const at = body.indexOf(writeJava(recordedUrl).subarray(4));
  const state = Buffer.concat([
    body.subarray(0, at),
    writeJava(worker.url).subarray(4),
    body.subarray(at + 3 + recordedUrl.length),
  ]);
  const master = await recordedSpark(RELEASE, {
    RequestMasterState: state,
    RequestDriverStatus: "driver-status-running-reply",
    ...replies,
  });
  return { ...master, worker, options: { env: { MASTER: master.url } } };
}

describe("logs", () => {
  it("keeps tabs and line breaks, and escapes what could drive a terminal", async () => {
    const { options } = await cluster("a\tb\r\n\u001b]0;title\u0007\rc\n");
    expect(await flintwire(["logs", "d"], options)).toEqual({
      code: 0,
      stdout: "a\tb\n\\u001b]0;title\\u0007\\u000dc\n",
      stderr: "",
    });
  });

  it("cuts no character where one page ends and the next begins", async () => {
    const log = `a${"😀".repeat(600_000)}`;
    const { options } = await cluster(log);
    expect((await flintwire(["logs", "d"], options)).stdout === log).toBe(true);
  });

  it("follows a driver, and prints what it wrote last", async () => {
    const { options, worker, answers } = await cluster("first\n");
    const { output, done } = start(["logs", "--follow", "d"], options);
    await vi.waitUntil(() => output.stdout === "first\n", { timeout: 30_000 });
    worker.log = Buffer.from("first\nlast");
    answers.RequestDriverStatus = "driver-status-killed-reply";
    expect(await done).toEqual({ code: 0, stdout: "first\nlast", stderr: "" });
  });

  const launch = (token, setting, password) =>
    `Launch Command: "java" "-Dspark.redaction.regex=(?i)pin" "-Dspark.shop.pin=${setting}" "-Dspark.cores.max=1" ` +
    `"demo.Main" "--token=${token}" "two\nlines" "--password" "${password}"\n${"=".repeat(40)}\n\n`;
  const LAUNCH = launch("hunter2", "1234", "hunter\n3");
  const HIDDEN = launch(REDACTED, REDACTED, REDACTED).replace("(?i)pin", REDACTED);

  it("redacts each launch command, unless it is told to show secrets", async () => {
    const { options } = await cluster(`${LAUNCH}a line with no end${LAUNCH}last`);
    const printed = async (...flags) =>
      (await flintwire(["logs", "--stderr", ...flags, "d"], options)).stdout;
    expect(await printed()).toBe(`${HIDDEN}a line with no end${HIDDEN}last`);
    expect(JSON.parse(await printed("--json")).text).toBe(await printed());
    expect(await printed("--show-secrets")).toBe(`${LAUNCH}a line with no end${LAUNCH}last`);
  });

  it.each([5, 130])("redacts a launch command that a page cuts after %i characters", async (cut) => {
    const before = "x".repeat(1024 * 1024 - cut);
    const { options } = await cluster(before + LAUNCH);
    const { stdout } = await flintwire(["logs", "--stderr", "d"], options);
    expect(stdout.slice(before.length)).toBe(HIDDEN);
  });

  it("goes to no web address that is not HTTP", () => {
    expect(() => new WorkerWeb("file:///work", {})).toThrow(/is not HTTP/);
  });
});

describe("decommission", () => {
  const replies = { DecommissionWorkersOnHosts: writeJava(1) };

  it.each(["--conf", "--client-conf"])("does nothing where %s has it off", async (flag) => {
    const { options, requests } = await cluster("", replies);
    const result = await flintwire(
      ["decommission", flag, "spark.decommission.enabled=false", "127.0.0.1"],
      options,
    );
    expect(result).toMatchObject({ code: 2, stderr: expect.stringContaining("Nothing was done") });
    expect(requests).toEqual([]);
  });

  it("names a driver that still runs there", async () => {
    const { options, answers } = await cluster("", replies);
    const run = async () => (await flintwire(["decommission", "127.0.0.1"], options)).stderr;
    expect(await run()).toMatch(
      /driver-\S+ \(\S+\) still runs on worker-\S+, and ends if that worker is stopped/,
    );
    answers.RequestDriverStatus = "driver-status-killed-reply";
    expect(await run()).not.toContain("still runs");
  });

  it("fails while executors stay, and says what it cannot know when none do", async () => {
    const { options, worker } = await cluster("", replies);
    expect(await flintwire(["decommission", "127.0.0.1"], options)).toMatchObject({
      code: 0,
      stderr: expect.stringContaining("cannot be seen"),
    });
    worker.executors.push({ id: 0, appid: "app-1" });
    expect(await flintwire(["decommission", "--timeout", "3", "127.0.0.1"], options)).toMatchObject({
      code: 1,
      stderr: expect.stringContaining("still run 1 executor (app-1/0)"),
    });
  });
});
