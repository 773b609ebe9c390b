import type { RpcAddress } from "../../common/address.js";
import { type ByteReader, ByteWriter } from "../../common/bytes.js";
import type { TransportClient } from "../../transport/client.js";
import { writeEnvelope } from "./envelope.js";

/** The endpoint that hellos and probes are asked of. No endpoint may have this name, so other peers quietly refuse. */
export const HELLO_ENDPOINT = "flintwire-hello";
/** The message sent to `HELLO_ENDPOINT` just to get a refusal, which shows that the peer is alive. */
export const PROBE = "probe";

/** The two ends of a pipe, as an envelope names them. */
export interface Ends {
  readonly client: TransportClient;
  readonly sender: RpcAddress | undefined;
  readonly receiver: RpcAddress | undefined;
}

/** An ask that goes straight to the pipe, for handshakes and probes. It rejects if the pipe closes. */
export function bareAsk(
  { client, sender, receiver }: Ends,
  name: string,
  writeContent: (writer: ByteWriter) => void,
  onReply?: (body: ByteReader) => void,
): Promise<{ readonly failure: string | undefined }> {
  return new Promise((resolve, reject) => {
    const writer = new ByteWriter(512);
    writeEnvelope(writer, sender, { name, address: receiver });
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
