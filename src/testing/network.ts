import { randomUUID } from "node:crypto";
import { canonicalHost, type RpcAddress } from "../common/address.js";
import { RpcError } from "../common/errors.js";
import { checkOption, LONGEST_TIMER_MS, rules } from "../common/options.js";
import type { RpcEnvOptions } from "../env/options.js";
import { RpcEnv } from "../env/rpc-env.js";
import { hostRule } from "../transport/options.js";
import { Machine } from "./machine.js";
import { linkTo } from "./store-link.js";

// The test kit. Its envs are real ones, which are handed a Machine to dial and listen with in place of sockets.

const DEFAULT_PORT = 7077;
/** Time for each `onStop`, but not so much that a test which leaves a handler waiting is slow to end. */
const CLOSE_TIMEOUT_MS = 500;
const SOCKET_OPTIONS = ["path", "tls", "lookup"] as const;

/** Envs in one process, joined by pipes in memory. Messages are encoded as they are for a socket. */
export interface TestNetwork extends AsyncDisposable {
  /**
   * An env that listens on this network: the first at `env-1:7077`, unless `host` or `port` says otherwise.
   *
   * @throws INVALID_OPTION for `path`, `tls` and `lookup`, which need real sockets.
   */
  env(options?: RpcEnvOptions): Promise<RpcEnv<RpcAddress>>;
  /** An env in client mode: it has no address, and is called back through its refs. */
  client(options?: RpcEnvOptions): Promise<RpcEnv>;
  /** Breaks the connections between two envs at once, and fails their dials until `heal`. */
  cut(a: RpcEnv, b: RpcEnv): void;
  /** Has bytes take `ms` longer, each way. Fake timers drive this delay. */
  delay(a: RpcEnv, b: RpcEnv, ms: number): void;
  /** Holds all bytes to and from an env, and cuts it off from its cluster's store, until `heal`. Its code still runs. */
  freeze(env: RpcEnv): void;
  /** Ends the cut and the delay between two envs. With one env, ends all of its faults; with none, all faults. */
  heal(a?: RpcEnv, b?: RpcEnv): void;
  /** Crashes an env: its connections break, no hook runs, and its lease in a cluster is left to run out. */
  kill(env: RpcEnv): Promise<void>;
  /** Heals the network, and shuts every env down. */
  close(): Promise<void>;
}

/**
 * A network for a test, which opens no port.
 *
 * @param defaults Options for every env on it.
 * @example
 * await using network = testNetwork();
 * const [server, client] = [await network.env(), await network.env()];
 * const ref = client.endpointRef<Counter>(server.setupEndpoint("counter", counter()).uri);
 * network.cut(server, client); // ref.ask now fails with CONNECT_FAILED
 */
export function testNetwork(defaults: RpcEnvOptions = {}): TestNetwork {
  checkOption("options for testNetwork", defaults, rules.object);
  const id = randomUUID();
  const machines = new Set<Machine>();
  const envs = new Map<RpcEnv, Machine>();

  async function create(given: RpcEnvOptions, listens: boolean): Promise<RpcEnv> {
    checkOption("options for an env", given, rules.object);
    const options = { ...defaults, ...given };
    const unfit = [...SOCKET_OPTIONS, ...(listens ? [] : (["port"] as const))].find(
      (name) => options[name] !== undefined,
    );
    if (unfit) {
      const text = `Option ${unfit} does not apply to ${listens ? "an env" : "a client"} of a test network`;
      throw new RpcError("INVALID_OPTION", text);
    }
    const host = options.advertisedHost ?? options.host ?? `env-${machines.size + 1}`;
    checkOption("option host", host, hostRule);
    const port = options.advertisedPort ?? (options.port || DEFAULT_PORT);
    const machine = new Machine(canonicalHost(host) as string, machines, id);
    machines.add(machine);
    const env = await RpcEnv.createOn(listens ? { ...options, port } : options, {
      dial: (address) => machine.dial(address),
      listen: listens ? (accept) => machine.listen(port, accept) : undefined,
      reach: (store) => linkTo(store, machine),
    });
    envs.set(env, machine);
    return env;
  }

  function machineOf(env: RpcEnv | undefined): Machine {
    const machine = env && envs.get(env);
    if (machine) return machine;
    throw new RpcError("INVALID_OPTION", "Invalid env: expected one that this test network has made");
  }

  function heal(...ends: (RpcEnv | undefined)[]): void {
    const [a, b] = ends.map(machineOf);
    if (a && b) a.heal(b);
    else for (const machine of a ? [a] : machines) machine.recover();
  }

  async function close(): Promise<void> {
    heal();
    await Promise.all([...envs.keys()].map((env) => env.shutdown({ timeoutMs: CLOSE_TIMEOUT_MS })));
  }

  return {
    env: (options = {}) => create(options, true) as Promise<RpcEnv<RpcAddress>>,
    client: (options = {}) => create(options, false),
    cut: (a, b) => machineOf(a).cut(machineOf(b)),
    delay(a, b, ms) {
      checkOption("delay in milliseconds", ms, rules.integer(0, LONGEST_TIMER_MS));
      machineOf(a).delay(machineOf(b), ms);
    },
    freeze: (env) => machineOf(env).freeze(),
    heal,
    async kill(env) {
      machineOf(env).kill();
      await RpcEnv.crash(env);
    },
    close,
    [Symbol.asyncDispose]: close,
  };
}
