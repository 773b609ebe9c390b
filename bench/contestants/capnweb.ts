import { once } from "node:events";
import type { AddressInfo } from "node:net";
import { newWebSocketRpcSession, RpcTarget } from "capnweb";
import { WebSocket, WebSocketServer } from "ws";
import { type Connection, HOST } from "./contestant.js";

// Cap'n Web reads constants from the global class, which Node 20 lacks.
Object.assign(globalThis, { WebSocket });

class Bench extends RpcTarget {
  #received = 0;

  echo(message: unknown): unknown {
    return message;
  }

  take(_text: string): void {
    this.#received++;
  }

  received(): number {
    return this.#received;
  }
}

interface BenchStub {
  echo<T>(message: T): Promise<T>;
  take(text: string): Disposable;
  received(): Promise<number>;
}

export async function serve(): Promise<number> {
  const server = new WebSocketServer({ host: HOST, port: 0 });
  server.on("connection", (socket) => newWebSocketRpcSession(socket as never, new Bench()));
  await once(server, "listening");
  return (server.address() as AddressInfo).port;
}

export async function connect(port: number): Promise<Connection> {
  const socket = new WebSocket(`ws://${HOST}:${port}`);
  await once(socket, "open");
  const stub = newWebSocketRpcSession(socket as never) as unknown as BenchStub;
  const echo = <T>(message: T): Promise<T> => stub.echo(message);
  return {
    echo: { string: echo, object: echo, binary: echo },
    // The result of a call that is never awaited is never sent.
    send: (text) => void stub.take(text)[Symbol.dispose](),
    received: () => stub.received(),
  };
}
