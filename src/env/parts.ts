import { setMaxListeners } from "node:events";
import { CallClock } from "../calls/call-clock.js";
import { type Caller, EnvCaller } from "../calls/caller.js";
import { Routing } from "../calls/routing.js";
import { isSameAddress, type RpcAddress } from "../common/address.js";
import { Events } from "../common/events.js";
import { KeepAlive } from "../common/keep-alive.js";
import { EncodedMessage } from "../dialects/kept-message.js";
import { Payloads } from "../dialects/payloads.js";
import { LazyJava } from "../dialects/spark/lazy-java.js";
import { Dispatcher } from "../dispatch/dispatcher.js";
import { LocalRoute } from "../dispatch/local-route.js";
import { StuckWaits } from "../dispatch/stuck-waits.js";
import { Downloads } from "../files/downloads.js";
import { ServedFiles } from "../files/served-files.js";
import { Groups } from "../groups/groups.js";
import { ConnectionFactory } from "../peers/connections.js";
import { HelloExchange } from "../peers/hello-exchange.js";
import { Loopback } from "../peers/loopback.js";
import { Network } from "../peers/network.js";
import { Outbox } from "../peers/outbox.js";
import { Outboxes } from "../peers/outboxes.js";
import { Peers } from "../peers/peers.js";
import { RemoteRefs } from "../peers/refs.js";
import { Watchdog } from "../peers/watchdog.js";
import { Watches } from "../peers/watches.js";
import type { Dial } from "../pipes/pipe.js";
import { IsolatedEndpoints } from "../threads/isolated-endpoints.js";
import { TransportClientFactory } from "../transport/client-factory.js";
import { TransportContext } from "../transport/context.js";
import { stalledRule } from "../transport/idle-rule.js";
import { callForThread } from "./call-for-thread.js";
import type { Settings } from "./settings.js";

/** The parts of one env. Only this folder sees them all. */
export interface Parts {
  readonly events: Events;
  readonly keepAlive: KeepAlive;
  /** Makes the library's own calls, which no interceptor sees. */
  readonly direct: EnvCaller;
  /** Makes the user's calls. */
  readonly caller: Caller;
  /** Aborted as a shutdown begins, before the extensions stop. */
  readonly shuttingDown: AbortController;
  readonly routing: Routing;
  readonly loopback: Loopback;
  /** The route that a group's or a key's calls take to the env at `address`, which may be this one. */
  routeTo(address: RpcAddress): Outbox;
  readonly dispatcher: Dispatcher;
  readonly local: LocalRoute;
  readonly payloads: Payloads;
  readonly java: LazyJava;
  readonly outboxes: Outboxes;
  readonly peers: Peers;
  readonly refs: RemoteRefs;
  readonly watches: Watches;
  readonly groups: Groups;
  readonly network: Network;
  readonly files: ServedFiles;
  readonly downloads: Downloads;
  readonly isolated: IsolatedEndpoints;
}

/** Builds an env's parts from the bottom up, and hands each what it needs. */
export function assemble(env: object, settings: Settings, dial: Dial): Parts {
  const { limits, errors, types, classes, incoming, outgoing } = settings;
  const events = new Events(env, settings);
  const keepAlive = new KeepAlive();
  const shuttingDown = new AbortController();
  setMaxListeners(0, shuttingDown.signal);
  const clock = new CallClock(limits.askTimeoutMs, keepAlive);
  const direct = new EnvCaller(clock);
  const caller = new EnvCaller(clock, {
    steps: outgoing,
    letters: events,
    shuttingDown: shuttingDown.signal,
    watchWait: (uri) => stuckWaits.watch(uri),
  });

  const dispatcher: Dispatcher = new Dispatcher(env, limits, events, () => holdWhileCallable());
  const stuckWaits: StuckWaits = new StuckWaits(dispatcher);
  const local = new LocalRoute(caller, dispatcher, events);

  const payloads = new Payloads(limits, { errors, types });
  const java = new LazyJava({ classes, maxDepth: limits.maxDepth, maxValues: limits.maxValues });
  const outboxes: Outboxes = new Outboxes(
    { limits, payloads, letters: events, dial: (outbox, address) => network.dial(outbox, address) },
    keepAlive,
  );
  const peers = new Peers(outboxes, dispatcher, events, new Watchdog(limits), () => holdWhileCallable());
  const refs = new RemoteRefs(caller, local, peers);
  const inBackground = new EnvCaller(new CallClock(limits.askTimeoutMs, { hold() {}, release() {} }));
  const watches = new Watches(local.peer, dispatcher.lifecycleOf, inBackground, limits.connectionTimeoutMs);
  const connections = new ConnectionFactory({
    limits,
    payloads,
    letters: events,
    keepAlive,
    dispatcher,
    peers,
    refs,
    growsStreamWindows: settings.growsStreamWindows,
  });
  const loopback = new Loopback(outboxes, connections, local.peer);
  const routing = new Routing({
    limits,
    clock,
    letters: events,
    keep: (message, route) =>
      new EncodedMessage(payloads, message, route instanceof Outbox ? route.shapes : undefined),
  });
  const groups = new Groups({
    limits,
    events,
    watches,
    caller,
    direct,
    routing,
    refAt: (name, address) => refs.at(name, address),
    routeOf: ({ route }) => (route instanceof Outbox ? route : loopback.outbox),
  });
  const files = new ServedFiles(() => local.address);
  const network = new Network({
    transport: new TransportContext(settings.transport),
    hellos: new HelloExchange(
      { ...limits, dialect: settings.dialect, scala: settings.scala },
      local,
      peers,
      connections,
      java,
    ),
    dial,
    openFile: (streamId) => files.openStream(streamId),
    warn: (text) => events.warning(text),
  });

  const { livenessTimeoutMs, connectionTimeoutMs } = limits;
  const stalled = livenessTimeoutMs <= connectionTimeoutMs ? stalledRule(livenessTimeoutMs) : undefined;
  const downloads = new Downloads(new TransportClientFactory(settings.transport, dial, stalled));
  const callEnv = callForThread(env);
  const isolated = new IsolatedEndpoints(
    { limits, events, keepAlive, callEnv, isIntercepted: incoming.length > 0 },
    payloads.classes,
  );

  // A peer that has a ref to one of our endpoints may call it at any time.
  const holdProcess = keepAlive.toggle();
  const holdWhileCallable = (): void => holdProcess(peers.connections.size > 0 && dispatcher.hasExports);

  return {
    events,
    keepAlive,
    direct,
    caller,
    shuttingDown,
    routing,
    loopback,
    routeTo: (address) => (isSameAddress(address, local.address) ? loopback.outbox : peers.outboxAt(address)),
    dispatcher,
    local,
    payloads,
    java,
    outboxes,
    peers,
    refs,
    watches,
    groups,
    network,
    files,
    downloads,
    isolated,
  };
}
