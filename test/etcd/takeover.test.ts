import { etcdStore } from "flintwire/cluster";
import { expect, onTestFinished, test } from "vitest";
import { testCluster } from "../cluster/support.js";
import { startChild } from "../support/envs.js";
import { freePorts, startEtcd } from "./support/etcd.js";

test("after kill -9, a process on the same port takes the keys without waiting for the lease", async () => {
  const { endpoints, stop } = await startEtcd();
  onTestFinished(stop);
  const { name, join } = testCluster({ store: etcdStore({ endpoints }), shards: 8 });
  const key = (await join()).it.forKey("k");
  const [port] = await freePorts(1);
  for (let life = 0; life < 3; life++) {
    const host = startChild(new URL("support/host.js", import.meta.url), [name, endpoints[0], port]);
    await host.messages.reach(1);
    expect(await key.ask(0)).toBe(host.child.pid);
    host.child.kill("SIGKILL");
    await host.exited;
  }
});
