import { RpcEnv } from "flintwire";
import { readJava } from "flintwire/java";
import { DriverClient, MasterClient } from "flintwire/spark";
import { describe, expect, it, onTestFinished, vi } from "vitest";
import { deadAddress, RELEASES, recorded, recordedSpark } from "./recorded-spark.js";

const STANDBY = { RequestDriverStatus: "standby-status-reply" };

async function connect(url: string, options = {}) {
  const master = await MasterClient.connect(url, options);
  onTestFinished(() => master.close());
  return master;
}

describe.each(RELEASES)("with replies recorded from Spark %s", (release) => {
  const idIn = (name: string, kind: string) =>
    new RegExp(`${kind}-\\d+-\\d+`).exec(recorded(release, name).about)[0];
  const masterWith = async (replies) => {
    const spark = await recordedSpark(release, replies);
    return { ...spark, master: await connect(spark.url) };
  };
  const lastRequest = (requests: Buffer[]) => readJava(requests.at(-1)).fields;

  it("reads the Master's state", async () => {
    const { master } = await masterWith({ RequestMasterState: "master-state-busy-reply" });
    expect(await master.state()).toMatchObject({
      status: "ALIVE",
      workers: [{ host: "127.0.0.1", cores: 4, memoryMiB: 3072 }],
      activeApps: [
        {
          id: idIn("master-state-busy-reply", "app"),
          name: "demo",
          user: "spark",
          maxCores: 1,
          driverAddress: { host: "127.0.0.1" },
        },
      ],
      activeDrivers: [
        {
          jar: "file:/var/spark/demo.jar",
          mainClass: "Demo",
          memoryMiB: 512,
          conf: { "spark.app.name": "demo" },
        },
      ],
      completedApps: [],
    });
  });

  it("hides the environment that spark-submit sent, unless asked", async () => {
    const { master } = await masterWith({ RequestMasterState: "master-state-submitted-reply" });
    const [hidden] = (await master.state()).activeDrivers;
    expect(new Set(Object.values(hidden.environment))).toEqual(new Set(["*********(redacted)"]));
    const [shown] = (await master.state({ showSecrets: true })).activeDrivers;
    expect(shown).toMatchObject({ args: ["arg1"], environment: { MY_TOKEN: "abc" } });
  });

  it("submits a driver and gives its id", async () => {
    const { master, requests } = await masterWith({ RequestSubmitDriver: "submit-driver-reply" });
    const id = await master.submit({ jar: "/a.jar", mainClass: "A", conf: { "spark.driver.memory": "2g" } });
    expect(id).toBe(idIn("submit-driver-reply", "driver"));
    expect(lastRequest(requests).driverDescription.fields).toMatchObject({
      jarUrl: "file:/a.jar",
      mem: 2048,
    });
  });

  it("says that a submission is safe to retry when a standby refused it", async () => {
    const { master } = await masterWith({ RequestSubmitDriver: "standby-submit-reply" });
    await expect(master.submit({ jar: "/a.jar", mainClass: "A" })).rejects.toMatchObject({
      code: "CONNECT_FAILED",
      delivery: "not-handled",
    });
  });

  it("names the jar that a driver could not open", async () => {
    const { master } = await masterWith({ RequestDriverStatus: "driver-status-error-reply" });
    expect(await master.wait("d")).toMatchObject({
      state: "ERROR",
      ended: true,
      error: "java.nio.file.NoSuchFileException: /var/spark/missing.jar",
    });
  });

  it("tells an unknown driver from a Master on standby", async () => {
    const { master, answers } = await masterWith({});
    expect(await master.status("d")).toBeUndefined();
    await expect(master.wait("d")).rejects.toThrow(/knows no driver "d"/);
    Object.assign(answers, STANDBY);
    await expect(master.status("d")).rejects.toThrow(/state STANDBY/);
  });

  it("kills a driver once", async () => {
    const { master, answers } = await masterWith({ RequestKillDriver: "kill-driver-reply" });
    expect(await master.kill("d")).toBe(true);
    answers.RequestKillDriver = "kill-driver-again-reply";
    expect(await master.kill("d")).toBe(false);
  });

  it("kills executors and decommissions hosts", async () => {
    const { master, requests } = await masterWith({
      KillExecutors: "kill-executors-reply",
      DecommissionWorkersOnHosts: "decommission-hosts-reply",
    });
    expect(await master.killExecutors("app", ["0", "1"])).toBe(true);
    expect(lastRequest(requests)).toEqual({ appId: "app", executorIds: ["0", "1"] });
    expect(await master.decommission(["h"])).toBe(1);
    expect(lastRequest(requests)).toEqual({ hostnames: ["h"] });
  });

  it("reads a driver's settings, memory and block locations", async () => {
    const { server } = await recordedSpark(release, {
      RetrieveSparkAppConfig: "app-config-reply",
      GetMemoryStatus: "memory-status-reply",
      GetLocations: "block-locations-reply",
    });
    const driver = await DriverClient.connect(server.address);
    onTestFinished(() => driver.close());
    expect(await driver.settings()).toMatchObject({
      "spark.app.name": "demo",
      "spark.executor.memory": "512m",
    });
    const memory = await driver.memory();
    expect(memory.map(({ executorId }) => executorId)).toEqual(["0", "driver"]);
    for (const { executorId, host, port, maxBytes, freeBytes } of memory) {
      const described = `(${executorId}, ${host}, ${port}) -> (${maxBytes}, ${freeBytes})`;
      expect(recorded(release, "memory-status-reply").about).toContain(described);
    }
    expect(await driver.locations(2, 0)).toEqual([
      { executorId: "0", host: "127.0.0.1", port: memory[0].port },
    ]);
  });
});

describe("with several Masters", () => {
  const release = RELEASES[0];

  it("sends a request only to the live one", async () => {
    const standby = await recordedSpark(release, {
      ...STANDBY,
      RequestKillDriver: "kill-driver-again-reply",
    });
    const live = await recordedSpark(release, { RequestKillDriver: "kill-driver-reply" });
    const master = await connect(`spark://${await deadAddress()},${standby.address},${live.address}`);
    expect(await master.kill("d")).toBe(true);
    expect(standby.requests.some((request) => request.includes("RequestKillDriver"))).toBe(false);
  });

  it("says what is wrong with each when none is live", async () => {
    const [dead, standby] = [await deadAddress(), await recordedSpark(release, STANDBY)];
    const error = await connect(`spark://${dead},${standby.address}`).catch((failure) => failure);
    expect(error.code).toBe("CONNECT_FAILED");
    expect(error.message).toContain(dead);
    expect(error.message).toContain(`${standby.address} is in the state STANDBY`);
  });

  it("names an address that is another kind of env, or that fails without naming itself", async () => {
    const other = await RpcEnv.create({ port: 0 });
    onTestFinished(() => other.shutdown());
    const address = `127.0.0.1:${other.address.port}`;
    const garbled = await recordedSpark(release, { RequestDriverStatus: Buffer.from("garbled") });
    await expect(connect(`spark://${address}`)).rejects.toMatchObject({
      code: "CONNECT_FAILED",
      message: `${address} answers, but is not a Spark Master`,
    });
    await expect(connect(`spark://${address},${garbled.address}`)).rejects.toThrow(`; ${garbled.address}: `);
  });

  it("refuses an option that would make the client listen", async () => {
    const { url } = await recordedSpark(release, {});
    await expect(connect(url, { port: 0 })).rejects.toThrow("Option port does not apply");
  });

  it("ends a wait when the client is closed", async () => {
    const spark = await recordedSpark(release, { RequestDriverStatus: "driver-status-running-reply" });
    const master = await connect(spark.url);
    const waiting = master.wait("d").catch((error) => error);
    await master.close();
    expect(await waiting).toMatchObject({ code: "ENV_STOPPED" });
  });

  it("follows a driver through a failover", async () => {
    const first = await recordedSpark(release, { RequestDriverStatus: "driver-status-running-reply" });
    const second = await recordedSpark(release, STANDBY);
    const master = await connect(`spark://${first.address},${second.address}`);
    const states = master.watch("d", { intervalMs: 5 });
    expect((await states.next()).value.state).toBe("RUNNING");
    await first.server.close();
    const next = states.next();
    const seen = second.requests.length;
    await vi.waitUntil(() => second.requests.length > seen + 3, 30_000);
    second.answers.RequestDriverStatus = "driver-status-killed-reply";
    expect((await next).value.state).toBe("KILLED");
    expect((await states.next()).done).toBe(true);
  });

  it("stops following when the outage goes on, when aborted, or at its timeout", async () => {
    const spark = await recordedSpark(release, { RequestDriverStatus: "driver-status-running-reply" });
    const master = await connect(spark.url);
    await expect(master.wait("d", { signal: AbortSignal.timeout(20) })).rejects.toMatchObject({
      code: "ABORTED",
    });
    await expect(master.wait("d", { intervalMs: 5, timeoutMs: 50 })).rejects.toMatchObject({
      code: "TIMEOUT",
    });
    Object.assign(spark.answers, STANDBY);
    await expect(master.wait("d", { intervalMs: 5, maxOutageMs: 20 })).rejects.toThrow(/STANDBY/);
  });
});
