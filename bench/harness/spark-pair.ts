import { compileScala, findSpark, Jvm } from "../../test/live/support/index.js";
import type { Load, Tally } from "../children/load.js";
import type { Figures } from "./figures.js";
import { projectPath } from "./paths.js";

export const SPARK_VERSION = "4.1.2";
export const SCALA_SOURCE = projectPath("bench/contestants/Spark.scala");

/** Each load's share of the warm-up. */
const WARM_UP: readonly [Load, number][] = [
  [{ kind: "string", inFlight: 256 }, 0.45],
  [{ kind: "object", inFlight: 256 }, 0.45],
  [{ kind: "string", inFlight: 1 }, 0.1],
];

/** Real Spark RPC: a server JVM and a client JVM, with the JVM's and Spark's default settings. */
export class SparkPair {
  readonly server: Jvm;
  readonly client: Jvm;

  private constructor(server: Jvm, client: Jvm) {
    this.server = server;
    this.client = client;
  }

  static async start(warmUpSeconds: number): Promise<SparkPair> {
    const spark = await findSpark(SPARK_VERSION);
    const classPath = [await compileScala(spark, [SCALA_SOURCE])];
    const launch = (name: string): Jvm =>
      new Jvm(spark, { mainClass: `org.apache.spark.bench.${name}`, classPath, light: false });
    const pair = new SparkPair(launch("Server"), launch("Client"));
    try {
      await pair.connect(1);
      for (const [load, share] of WARM_UP) await pair.drive(load, warmUpSeconds * share);
      return pair;
    } catch (error) {
      await pair.stop();
      throw error;
    }
  }

  /** Leaves the client with `count` envs, each with a connection of its own. */
  async connect(count: number): Promise<void> {
    const [, port] = await this.server.waitFor(/^listening on (\d+)/);
    await command(this.client, `connect ${port} ${count}`);
  }

  async drive({ kind, inFlight }: Load, seconds: number): Promise<Tally> {
    return JSON.parse(await command(this.client, `drive ${kind} ${inFlight} ${seconds}`));
  }

  async pace({ kind }: Load, perSecond: number, seconds: number): Promise<Figures> {
    return JSON.parse(await command(this.client, `pace ${kind} ${perSecond} ${seconds}`));
  }

  /** Serves a file, and returns its URI. */
  addFile(path: string): Promise<string> {
    return command(this.server, path);
  }

  /** Reads a whole file, and returns the seconds taken. */
  async download(way: "channel" | "stream", uri: string, size: number): Promise<number> {
    return Number(await command(this.client, `${way} ${uri} ${size}`));
  }

  async stop(): Promise<void> {
    await Promise.all([this.client.stop(), this.server.stop()]);
  }
}

async function command(jvm: Jvm, line: string): Promise<string> {
  const from = jvm.lines.length;
  jvm.tell(line);
  const [, answer = ""] = await jvm.waitFor(/^answer (.*)/, { from });
  return answer;
}
