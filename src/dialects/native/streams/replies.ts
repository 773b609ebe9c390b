import type { RpcError } from "../../../common/errors.js";
import type { StreamOrigin } from "./delegate.js";
import type { OutgoingStream } from "./outgoing.js";

interface Reply {
  readonly streams: Set<OutgoingStream>;
  cutShort: RpcError | undefined;
}

/** The open streams of each reply. They share their handler's signal, so it fires only when all are over. */
export class Replies {
  readonly #byRequest = new Map<number, Reply>();

  add({ requestId, keeper }: StreamOrigin, stream: OutgoingStream): void {
    const reply = this.#byRequest.get(requestId) ?? { streams: new Set(), cutShort: undefined };
    this.#byRequest.set(requestId, reply);
    reply.streams.add(stream);
    stream.keeper = keeper;
    keeper?.streamOpened(stream);
  }

  remove(origin: StreamOrigin, stream: OutgoingStream, reason: RpcError | undefined): void {
    origin.keeper?.streamClosed(stream);
    const reply = this.#byRequest.get(origin.requestId);
    if (!reply?.streams.delete(stream)) return;
    reply.cutShort ??= reason;
    if (reply.streams.size > 0) return;
    this.#byRequest.delete(origin.requestId);
    if (reply.cutShort) origin.abort(reply.cutShort);
  }

  unread(requestId: number): OutgoingStream[] {
    return [...(this.#byRequest.get(requestId)?.streams ?? [])].filter((stream) => stream.isUnread);
  }
}
