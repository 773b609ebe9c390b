import type { EndpointAddress } from "../../common/address.js";
import { type ByteReader, ByteWriter } from "../../common/bytes.js";
import type { TransportClient } from "../../transport/client.js";
import type { RemoteServices } from "../remote/services.js";
import { writeEnvelope } from "./envelope.js";

/** An ask that goes straight to the socket, for handshakes and probes. It rejects if the socket closes. */
export function bareAsk(
  { local }: RemoteServices,
  client: TransportClient,
  target: EndpointAddress,
  writeContent: (writer: ByteWriter) => void,
  onReply?: (body: ByteReader) => void,
): Promise<{ readonly failure: string | undefined }> {
  return new Promise((resolve, reject) => {
    const writer = new ByteWriter(512);
    writeEnvelope(writer, local.address, target);
    writeContent(writer);
    client.writeRpc(writer, {
      onResponse(body): void {
        try {
          onReply?.(body);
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
