import { AsyncResource } from "node:async_hooks";
import type { RpcError } from "../common/errors.js";
import type { Peer } from "../common/ref.js";
import { nextTurn } from "../common/waiting.js";
import type { Connection } from "../dialects/connection.js";
import { MemoryPipe } from "../pipes/memory.js";
import { TransportContext } from "../transport/context.js";
import type { ConnectionFactory } from "./connections.js";
import { Outbox, type OutboxDelegate } from "./outbox.js";
import { RemotePeer } from "./remote-peer.js";

const NO_LIMITS = { connectionTimeoutMs: Infinity, maxFrameBytes: Infinity, maxUnsentBytes: Infinity };

/**
 * An env's connection to itself, for the group members and keys in it. A caller cannot choose where those live, so
 * their values, errors and streams must behave as a remote peer's do. It opens at its first use.
 */
export class Loopback {
  readonly #delegate: OutboxDelegate;
  readonly #connections: ConnectionFactory;
  readonly #localPeer: Peer;
  readonly #scope = new AsyncResource("flintwire.Loopback");
  #outbox: Outbox | undefined;
  #ends: Connection[] = [];

  constructor(delegate: OutboxDelegate, connections: ConnectionFactory, localPeer: Peer) {
    this.#delegate = delegate;
    this.#connections = connections;
    this.#localPeer = localPeer;
  }

  get outbox(): Outbox {
    this.#outbox ??= this.#open();
    return this.#outbox;
  }

  /** Resolves when the written messages are in their inboxes. Undefined if the connection was never opened. */
  flushed(): Promise<void> | undefined {
    return this.#outbox && nextTurn().then(nextTurn);
  }

  /** Closes both ends, after the replies already written have been read. */
  async close(reason: RpcError): Promise<void> {
    await this.flushed();
    for (const { client } of this.#ends) client.close(reason);
  }

  #open(): Outbox {
    const peer = new RemotePeer(0, undefined, (it) => new Outbox(this.#delegate, it));
    // Give this peer the id and address of the env itself, since dead letters and interceptors see it.
    Object.assign(peer, this.#localPeer);
    const { outbox } = peer.state;
    const transport = new TransportContext(NO_LIMITS);
    for (const pipe of MemoryPipe.pair(this.#scope)) {
      transport.start({ pipe, wasDialled: false }, (client) => {
        const connection = this.#connections.loopback(client, this.#localPeer, outbox.shapes);
        this.#ends.push(connection);
        return connection;
      });
    }
    outbox.attach(this.#ends[0] as Connection);
    return outbox;
  }
}
