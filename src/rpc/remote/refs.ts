import { RpcError } from "../../common/errors.js";
import type { Peer } from "../../common/ref.js";
import { quote } from "../../common/text.js";
import type { EndpointRef } from "../calls/endpoint-ref.js";
import type { RemoteServices } from "./services.js";

/** Whose endpoint a ref names, as seen by its receiver. Throws if the receiver could not reach it. */
export function exportRef(
  { local, dispatcher }: RemoteServices,
  ref: EndpointRef,
  receiver: Peer,
): "sender" | "receiver" | "third" {
  if (ref.route === local) {
    dispatcher.markExported(ref.name);
    return "sender";
  }
  if (ref.peer === receiver) return "receiver";
  if (ref.address) return "third";
  const text = `The ref to ${quote(ref.name)} cannot be passed to a third peer: its env is in client mode, so it has no address`;
  throw new RpcError("UNENCODABLE", text);
}
