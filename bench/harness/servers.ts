import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, writeFileSync } from "node:fs";
import { createRequire } from "node:module";
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import { postWhenReady } from "../children/post.js";
import type * as RestateService from "../children/restate-service.js";
import { HOST } from "../contestants/contestant.js";
import { projectPath } from "./paths.js";
import type { Run } from "./run.js";

// The servers that store state. Each listens on loopback, keeps its files in the temporary folder, and ends with the
// workload.

const LOOPBACK_UP = 'PATH="$PATH:/usr/sbin:/sbin" ip link set lo up && exec "$@"';
const NEW_NETWORK = ["unshare", "--user", "--map-root-user", "--net", "sh", "-c", LOOPBACK_UP, "sh"];
const require = createRequire(import.meta.url);
const testSupport = (path: string) => import(pathToFileURL(projectPath(`test/${path}`)).href);
const freePorts = async (count: number): Promise<number[]> =>
  (await testSupport("etcd/support/etcd.js")).freePorts(count);

/** An empty Postgres with its own defaults, so that every commit is synced. It gives the URL. */
export async function startPostgres(run: Run, settings: Record<string, string> = {}): Promise<string> {
  const server = await (await testSupport("postgres/support/postgres.js")).startPostgres(settings);
  run.defer(() => server.stop());
  return server.url;
}

/**
 * Restate with its defaults, but for its addresses and its telemetry. No setting stops it from asking GitHub for its
 * latest release, so it runs in a network namespace that has only loopback. Its callers enter that with `launcher`.
 */
export async function startRestate(run: Run): Promise<{ port: number; launcher: string[] }> {
  const [node, admin, ingress] = (await freePorts(3)) as [number, number, number];
  const folder = folderWith(run, {
    "restate.toml": `
      disable-telemetry = true
      log-filter = "warn"
      listen-mode = "tcp"
      bind-ip = "${HOST}"
      bind-port = ${node}
      advertised-host = "${HOST}"
      admin.bind-address = "${HOST}:${admin}"
      ingress.bind-address = "${HOST}:${ingress}"`,
  });
  const program = require.resolve(`@restatedev/restate-server-linux-${process.arch}/bin/restate-server`);
  const service = run.child<typeof RestateService>("restate-service", "restate service", [], NEW_NETWORK);
  const uri = `http://${HOST}:${await service.call("serve")}`;
  const launcher = ["nsenter", `--target=${service.pid}`, "--user", "--net", "--preserve-credentials"];
  await launch(
    run,
    folder,
    [...launcher, program, "--no-logo", "--config-file", "restate.toml"],
    async () => {
      await service.call("postWhenReady", `http://${HOST}:${admin}/deployments`, { uri });
      await service.call("postWhenReady", `http://${HOST}:${ingress}/counter/first/increment`);
    },
  );
  return { port: ingress, launcher };
}

/** workerd, with a Durable Object for each key in a SQLite file of its own. It gives the port. */
export async function startWorkerd(run: Run): Promise<number> {
  const [port] = (await freePorts(1)) as [number];
  const folder = folderWith(run, {
    "worker.js": `
      import { DurableObject } from "cloudflare:workers";
      export class Counter extends DurableObject {
        increment() {
          const count = (this.ctx.storage.kv.get("count") ?? 0) + 1;
          this.ctx.storage.kv.put("count", count);
          return count;
        }
      }
      export default {
        fetch: async (request, env) => new Response(await env.counters.getByName(request.url.split("/")[4]).increment()),
      };`,
    "workerd.capnp": `
      using Workerd = import "/workerd/workerd.capnp";
      const config :Workerd.Config = (
        services = [
          (name = "main", worker = (
            modules = [(name = "worker.js", esModule = embed "worker.js")],
            compatibilityDate = "2025-10-01",
            durableObjectNamespaces = [(className = "Counter", uniqueKey = "counters", enableSql = true)],
            durableObjectStorage = (localDisk = "disk"),
            bindings = [(name = "counters", durableObjectNamespace = "Counter")],
          )),
          (name = "disk", disk = (path = ".", writable = true)),
          (name = "internet", network = (allow = [])),
        ],
        sockets = [(name = "http", address = "${HOST}:${port}", http = (), service = "main")],
      );`,
  });
  await launch(run, folder, [require("workerd").default, "serve", "workerd.capnp"], () =>
    postWhenReady(`http://${HOST}:${port}/counter/first/increment`),
  );
  return port;
}

function folderWith(run: Run, files: Record<string, string>): string {
  const folder = mkdtempSync(join(run.folder, "server-"));
  for (const [name, text] of Object.entries(files)) writeFileSync(join(folder, name), text);
  return folder;
}

/** Starts a program, and waits for `ready`. If that fails, the error has the end of the program's output. */
async function launch(
  run: Run,
  cwd: string,
  [program = "", ...args]: readonly string[],
  ready: () => Promise<void>,
): Promise<void> {
  const child = spawn(program, args, {
    cwd,
    env: { PATH: process.env.PATH },
    stdio: ["ignore", "pipe", "pipe"],
  });
  const kill = (): boolean => child.kill("SIGKILL");
  const exited = once(child, "close");
  let log = "";
  for (const output of [child.stdout, child.stderr]) {
    output.on("data", (chunk) => {
      log = (log + chunk).slice(-4000);
    });
  }
  process.prependOnceListener("exit", kill);
  run.defer(async () => {
    process.off("exit", kill);
    kill();
    await exited;
  });
  await Promise.race([ready(), exited.then(([code]) => Promise.reject(`It exited with ${code}`))]).catch(
    (cause) => {
      throw new Error(`A server did not start:\n${log}`, { cause });
    },
  );
}
