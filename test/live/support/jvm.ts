import { type ChildProcessWithoutNullStreams, spawn } from "node:child_process";
import { EventEmitter, once } from "node:events";
import { delimiter } from "node:path";
import { createInterface } from "node:readline";
import { JAVA, type Spark } from "./spark.js";

/** Quick to start and small, at the cost of peak speed. */
export const LIGHT_JVM: readonly string[] = ["-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"];

const OPENED_PACKAGES = [
  "java.io",
  "java.lang",
  "java.lang.invoke",
  "java.lang.reflect",
  "java.net",
  "java.nio",
  "java.util",
  "java.util.concurrent",
  "java.util.concurrent.atomic",
  "jdk.internal.ref",
  "sun.nio.ch",
  "sun.nio.cs",
  "sun.security.action",
  "sun.util.calendar",
];

/** What Spark needs of a JVM that its own launcher did not start. */
export const SPARK_JVM_OPTIONS: readonly string[] = [
  ...OPENED_PACKAGES.map((name) => `--add-opens=java.base/${name}=ALL-UNNAMED`),
  "-Dio.netty.tryReflectionSetAccessible=true",
  "-Dio.netty.handler.ssl.defaultEndpointVerificationAlgorithm=NONE",
  "-Dfile.encoding=UTF-8",
];

const WAIT_MS = 120_000;
const STOP_GRACE_MS = 5_000;
const LINES_IN_ERRORS = 40;

export interface JvmOptions {
  readonly mainClass: string;
  readonly args?: readonly string[];
  /** Folders and jars that come before Spark's own. */
  readonly classPath?: readonly string[];
  /** System properties, which is how a JVM takes `spark.*` settings. */
  readonly properties?: Readonly<Record<string, string | number | boolean>>;
  /** Whether to use LIGHT_JVM. A benchmark must turn it off. Default: true. */
  readonly light?: boolean;
  readonly jvmOptions?: readonly string[];
  readonly env?: Readonly<Record<string, string>>;
  readonly cwd?: string;
  /** A program and arguments to run Java under, such as `["taskset", "-c", "0"]`. */
  readonly launcher?: readonly string[];
}

export interface WaitOptions {
  /** The index in `lines` to search from. Default: 0. */
  readonly from?: number;
  readonly timeoutMs?: number;
}

const running = new Set<Jvm>();
process.once("exit", () => {
  for (const jvm of running) jvm.signal("SIGKILL");
});

/** A JVM with Spark on its class path, told to bind to loopback. */
export class Jvm {
  /** Every line of its output and its log so far. */
  readonly lines: string[] = [];
  /** Its exit code, or null if a signal ended it. */
  readonly exited: Promise<number | null>;
  readonly #name: string;
  readonly #child: ChildProcessWithoutNullStreams;
  readonly #changes = new EventEmitter().setMaxListeners(0);

  constructor(spark: Spark, options: JvmOptions) {
    const [program = JAVA, ...args] = [...(options.launcher ?? []), ...commandOf(spark, options)];
    this.#name = `${options.mainClass} (Spark ${spark.version})`;
    this.#child = spawn(program, args, {
      cwd: options.cwd,
      env: { ...environmentOf(spark), ...options.env },
    });
    running.add(this);
    for (const input of [this.#child.stdout, this.#child.stderr]) {
      createInterface({ input }).on("line", (line) => this.#record(line));
    }
    this.#child.on("error", (error) => this.#record(String(error)));
    this.#child.stdin.on("error", (error) => this.#record(String(error)));
    this.exited = new Promise((resolve) => {
      this.#child.once("close", (code) => {
        running.delete(this);
        this.#changes.emit("change");
        resolve(code);
      });
    });
  }

  get pid(): number | undefined {
    return this.#child.pid;
  }

  get log(): string {
    return this.lines.join("\n");
  }

  /** The first line that matches. If the JVM exits or time runs out, the error holds the end of the log. */
  async waitFor(pattern: RegExp, options: WaitOptions = {}): Promise<RegExpExecArray> {
    const signal = AbortSignal.timeout(options.timeoutMs ?? WAIT_MS);
    for (let next = options.from ?? 0; ; ) {
      for (; next < this.lines.length; next++) {
        const match = pattern.exec(this.lines[next] as string);
        if (match) return match;
      }
      if (!running.has(this)) throw this.#failure(`exited before it printed ${pattern}`);
      await once(this.#changes, "change", { signal }).catch(() => {
        throw this.#failure(`did not print ${pattern} in time`);
      });
    }
  }

  /** Writes a line to its standard input. */
  tell(line: string): void {
    this.#child.stdin.write(`${line}\n`);
  }

  signal(signal: NodeJS.Signals): void {
    this.#child.kill(signal);
  }

  /** Lets its shutdown hooks run, and kills it if they take too long. */
  async stop(): Promise<void> {
    this.signal("SIGTERM");
    this.signal("SIGCONT");
    const timer = setTimeout(() => this.signal("SIGKILL"), STOP_GRACE_MS);
    await this.exited;
    clearTimeout(timer);
  }

  #record(line: string): void {
    this.lines.push(line);
    this.#changes.emit("change");
  }

  #failure(problem: string): Error {
    return new Error(
      `${this.#name} ${problem}. Its log ends:\n${this.lines.slice(-LINES_IN_ERRORS).join("\n")}`,
    );
  }
}

function commandOf(spark: Spark, options: JvmOptions): string[] {
  return [
    JAVA,
    ...(options.light === false ? [] : LIGHT_JVM),
    ...SPARK_JVM_OPTIONS,
    ...(options.jvmOptions ?? []),
    ...Object.entries(options.properties ?? {}).map(([key, value]) => `-D${key}=${value}`),
    "-cp",
    [...(options.classPath ?? []), spark.classPath].join(delimiter),
    options.mainClass,
    ...(options.args ?? []),
  ];
}

/** Leaves out the user's own Spark settings, which could point at a real cluster. */
function environmentOf(spark: Spark): NodeJS.ProcessEnv {
  const inherited = Object.entries(process.env).filter(([name]) => !/^_?(SPARK|HADOOP|YARN)_/.test(name));
  return {
    ...Object.fromEntries(inherited),
    SPARK_HOME: spark.home,
    SPARK_SCALA_VERSION: spark.scalaVersion,
    SPARK_LOCAL_IP: "127.0.0.1",
    SPARK_LOCAL_HOSTNAME: "127.0.0.1",
    // Java takes the encoding of file names from the locale.
    LC_ALL: "C.UTF-8",
  };
}
