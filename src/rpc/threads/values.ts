import { ifPossible, RpcError } from "../../common/errors.js";
import { JavaObject } from "../../java/index.js";
import { EndpointRef } from "../calls/endpoint-ref.js";
import type { KeepAlive } from "../keep-alive.js";
import { portableForms } from "../native/errors.js";
import type { Limits } from "../options.js";
import { detachBinary, isBinary, restoreBinary } from "./binary.js";
import type { Encoded, ThreadCodec } from "./codec.js";
import { contentsOf, fillCopies, type JavaContents } from "./java-objects.js";
import type { Link } from "./link.js";
import type {
  Attachment,
  Failure,
  JavaHandle,
  Outcome,
  Packet,
  RefHandle,
  StreamNotices,
} from "./protocol.js";
import { type ReplyStreams, ThreadStreams } from "./streams.js";

/** One side's way to name the objects that live on the host. */
export interface Handles {
  readonly isHost: boolean;
  ofRef(ref: EndpointRef): RefHandle;
  ofJava(object: JavaObject): JavaHandle;
  toRef(handle: RefHandle): EndpointRef;
  toJava(handle: JavaHandle): JavaObject;
}

export interface PackOptions {
  /** Nothing else refers to the value, so its large buffers can move rather than be copied. */
  readonly isOurs?: boolean;
  readonly reply?: ReplyStreams;
}

export function isFailure(outcome: Outcome): outcome is Failure {
  return "failed" in outcome;
}

/** Turns values into packets for one other thread, and back. */
export class ThreadValues {
  /** A guest replaces it, once its module has said which error classes it knows. */
  codec: ThreadCodec;
  readonly streams: ThreadStreams;
  readonly #handles: Handles;

  constructor(
    codec: ThreadCodec,
    handles: Handles,
    link: Link<StreamNotices>,
    services: { readonly settings: Limits; readonly keepAlive: KeepAlive },
  ) {
    this.codec = codec;
    this.streams = new ThreadStreams(link, this, services.settings, services.keepAlive);
    this.#handles = handles;
  }

  /** Throws an RpcError if the value cannot travel. */
  pack(value: unknown, options: PackOptions = {}): Packet {
    const encoded = this.codec.encode(value);
    const javaObjects = encoded.attachments?.filter((each) => each instanceof JavaObject);
    if (!this.#handles.isHost || !javaObjects?.length) return this.#toPacket(encoded, options);
    // The originals stay here, and may share their bytes with the rest of the message.
    const javaContents = this.#toPacket(this.codec.encode(contentsOf(javaObjects)), {});
    const packet = this.#toPacket(encoded, {});
    packet.transfer.push(...javaContents.transfer);
    return { ...packet, javaContents };
  }

  /** Call it as the packet arrives: a loan in it may be given back by the very next notice. */
  unpack({ bytes, attachments, javaContents }: Packet): unknown {
    const restored = attachments?.map((each) => this.#restore(each));
    if (javaContents) fillCopies(this.unpack(javaContents) as JavaContents);
    return this.codec.decode(bytes, restored);
  }

  /** Never throws: what cannot travel is left out. */
  packFailure(thrown: unknown): Failure {
    if (!(thrown instanceof RpcError)) return { ...this.#packWhatTravels(thrown), failed: true };
    const { code, message, delivery, cause } = thrown;
    return { ...this.#packWhatTravels(cause), failed: { code, message, delivery } };
  }

  unpackFailure(failure: Failure): unknown {
    const value = ifPossible(() => this.unpack(failure));
    if (failure.failed === true) return value;
    const { code, message, delivery } = failure.failed;
    return new RpcError(code, message, { delivery, cause: value });
  }

  /** The value of an outcome. It throws a failure. */
  open(outcome: Outcome): unknown {
    if (isFailure(outcome)) throw this.unpackFailure(outcome);
    return this.unpack(outcome);
  }

  #packWhatTravels(thrown: unknown): Packet {
    const canTravel = (value: unknown): boolean =>
      ifPossible(() => this.codec.encode(value).attachments === undefined) === true;
    for (const form of thrown instanceof Error ? portableForms(thrown, canTravel) : [thrown]) {
      const packet = ifPossible(() => this.pack(form));
      if (packet) return packet;
    }
    return this.pack(undefined);
  }

  #toPacket({ bytes, attachments: objects }: Encoded, options: PackOptions): Packet {
    const attachments = objects?.map((each) => this.#describe(each, options));
    const transfer = [bytes.buffer as ArrayBuffer];
    for (const each of attachments ?? []) if (each.kind === "binary") transfer.push(each.memory);
    return { bytes, attachments, transfer };
  }

  #describe(value: object, { isOurs = false, reply }: PackOptions): Attachment {
    if (isBinary(value)) return detachBinary(value, isOurs);
    if (value instanceof EndpointRef) return this.#handles.ofRef(value);
    if (value instanceof JavaObject) return this.#handles.ofJava(value);
    if (value instanceof SharedArrayBuffer) return { kind: "shared", memory: value };
    return { kind: "stream", id: this.streams.offer(value, reply) };
  }

  #restore(attachment: Attachment): unknown {
    switch (attachment.kind) {
      case "binary":
        return restoreBinary(attachment);
      case "ref":
        return this.#handles.toRef(attachment);
      case "java":
        return this.#handles.toJava(attachment);
      case "shared":
        return attachment.memory;
      case "stream":
        return this.streams.accept(attachment.id);
    }
  }
}
