import type { EndpointAddress } from "../../common/address.js";
import { ByteWriter } from "../../common/bytes.js";
import type { JvmPeer, ScalaLine } from "../../java/index.js";
import type { TransportClient } from "../../transport/client.js";
import type { RemoteServices } from "../remote/services.js";
import { writeEnvelope } from "./envelope.js";

/** A peer as the handshakes see it. Copy it for each use, since decoding may fill in `scala`. */
export const NO_REFS: Readonly<JvmPeer> = {
  scala: undefined,
  toRef: () => undefined,
  fromRef: () => undefined,
};

/** An ask that goes straight to the socket, for handshakes and probes. It rejects if the socket closes. */
export function bareAsk(
  { java, local }: RemoteServices,
  client: TransportClient,
  target: EndpointAddress,
  content: unknown,
  { scala, onReply }: { readonly scala?: ScalaLine; readonly onReply?: (reply: unknown) => void } = {},
): Promise<{ readonly failure: string | undefined }> {
  return new Promise((resolve, reject) => {
    const writer = new ByteWriter(512);
    writeEnvelope(writer, local.address, target);
    java.encode(writer, content, { ...NO_REFS, scala });
    client.writeRpc(writer, {
      onResponse(body): void {
        try {
          onReply?.(java.decode(body, { ...NO_REFS }));
          resolve({ failure: undefined });
        } catch (error) {
          reject(error);
        }
      },
      onFailure: (failure) => resolve({ failure }),
      onClosed: reject,
    });
  });
}
