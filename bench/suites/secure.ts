import { execFileSync } from "node:child_process";
import { randomUUID } from "node:crypto";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import type { RpcEnvOptions } from "flintwire";
import { HOST } from "../contestants/contestant.js";
import { nodeEcho } from "../harness/echo.js";
import { ratioOf } from "../harness/figures.js";
import { atLeast, type Measure, type Workload } from "../harness/run.js";

function selfSigned(folder: string): { key: string; cert: string; ca: string } {
  const keyPath = join(folder, "key.pem");
  const request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 1 -subj /CN=bench";
  const args = [...request.split(" "), "-addext", `subjectAltName=IP:${HOST}`, "-keyout", keyPath];
  const cert = execFileSync("openssl", args, { encoding: "utf8", stdio: "pipe" });
  return { key: readFileSync(keyPath, "utf8"), cert, ca: cert };
}

export const secure: Workload[] = [
  {
    name: "encrypted",
    title: "64-byte string, 256 in flight, by protection",
    measure(run) {
      const secret = randomUUID();
      const start = (env: RpcEnvOptions): Promise<Measure> =>
        nodeEcho(run, "flintwire", { kind: "string", inFlight: 256 }, { env });
      return run.compare({
        plain: () => start({}),
        tls: () => start({ tls: selfSigned(run.folder) }),
        "aes-ctr": () => start({ auth: { secret, mode: "aes-ctr" } }),
        "aes-gcm": () => start({ auth: { secret, mode: "aes-gcm" } }),
      });
    },
    targets: (rows) =>
      ["tls", "aes-ctr", "aes-gcm"].map((mode) =>
        atLeast(0.6, `${mode} / plain`, ratioOf(rows, mode, "plain")),
      ),
  },
];
