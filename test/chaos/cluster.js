import { fork } from "node:child_process";
import { EventEmitter, once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { ROLES } from "./plan.js";
import { ChaosProxy } from "./proxy.js";

const MEMBER = new URL("./member.js", import.meta.url);
/** Only a hang takes this long. */
const PATIENCE_MS = 60_000;

/** The processes of a run, and the proxies before them. Any wait fails as soon as one of them does. */
export class Cluster {
  /** Every process so far, in order of birth. */
  lives = [];
  proxies = ROLES.map(({ listens }) => (listens ? new ChaosProxy() : undefined));
  handled = 0;
  #random;
  #ports;
  #current = [];
  #folder = mkdtempSync(join(tmpdir(), "flintwire-chaos-"));
  #changes = new EventEmitter().setMaxListeners(0);
  #failure;

  constructor(random) {
    this.#random = random;
  }

  async start() {
    this.#ports = await Promise.all(this.proxies.map((proxy) => proxy?.listen()));
    await Promise.all(ROLES.map((_, role) => this.fill(role)));
  }

  async fill(role) {
    const life = this.lives.length + 1;
    const journalPath = join(this.#folder, `${life}.journal`);
    const setup = { role, life, journalPath, ports: this.#ports, seed: this.#random.seed() };
    const child = fork(MEMBER, [JSON.stringify(setup)], {
      execArgv: ["--expose-gc", "--max-old-space-size=256", "--stack-trace-limit=4"],
      stdio: ["ignore", "ignore", "pipe", "ipc"],
    });
    const member = { ...setup, child, name: `the ${ROLES[role].name} (life ${life})`, results: new Map() };
    this.lives.push(member);
    this.#current[role] = member;
    this.#watch(member);
    const port = await this.#resultOf(member, "start");
    if (this.proxies[role]) this.proxies[role].targetPort = port;
  }

  command(role, command, argument) {
    const member = this.#current[role];
    member.child.send({ command, argument });
    return this.#resultOf(member, command);
  }

  async kill(role, afterMs) {
    await this.command(role, "prepareToDie");
    await sleep(afterMs);
    const member = this.#vacate(role);
    member.wasKilled = true;
    member.child.kill("SIGKILL");
    await this.until(`${member.name} to die`, () => member.hasExited);
  }

  async shutDown(role, timeoutMs) {
    const member = this.#vacate(role);
    member.mayExit = true;
    await this.command(role, "shutDown", timeoutMs);
    await this.until(`${member.name} to exit by itself`, () => member.hasExited);
  }

  async until(what, condition) {
    const timer = setTimeout(() => this.fail(new Error(`Waited too long for ${what}`)), PATIENCE_MS);
    while (!this.#failure && !condition()) await once(this.#changes, "change");
    clearTimeout(timer);
    if (this.#failure) throw this.#failure;
  }

  fail(error) {
    this.#failure ??= error;
    this.#changes.emit("change");
  }

  async close() {
    this.fail(new Error("The run is over"));
    const running = this.lives.filter(({ hasExited }) => !hasExited);
    for (const { child } of running) child.kill("SIGKILL");
    await Promise.all(running.map(({ child }) => once(child, "close")));
    for (const proxy of this.proxies) proxy?.close();
    rmSync(this.#folder, { recursive: true });
  }

  /** The port is about to be free for anyone, so the proxy must stop dialling it. */
  #vacate(role) {
    if (this.proxies[role]) this.proxies[role].targetPort = undefined;
    return this.#current[role];
  }

  #watch(member) {
    let complaint = "";
    member.child.stderr.on("data", (text) => {
      complaint += text;
    });
    member.child.on("error", (error) => this.fail(error));
    member.child.on("message", ({ handled = 0, command, result }) => {
      this.handled += handled;
      if (command) member.results.set(command, result);
      this.#changes.emit("change");
    });
    member.child.on("close", (code, signal) => {
      member.hasExited = true;
      const wasMeant = member.wasKilled ? signal === "SIGKILL" : member.mayExit && code === 0;
      if (!wasMeant || complaint)
        this.fail(new Error(`${member.name} ended with ${signal ?? code}:\n${complaint}`));
      this.#changes.emit("change");
    });
  }

  async #resultOf({ name, results }, command) {
    await this.until(`${name} to ${command}`, () => results.has(command));
    const result = results.get(command);
    results.delete(command);
    return result;
  }
}
