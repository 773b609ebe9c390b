import {
  bracketed,
  type EndpointAddress,
  type RpcAddress,
  tcpOnly,
  toAddress,
} from "../../common/address.js";
import type { ByteReader, ByteWriter } from "../../common/bytes.js";
import { RpcError } from "../../common/errors.js";
import { readUtf, writeUtf } from "../../java/index.js";

/** What opens each request in the Spark dialect. Spark's name for the whole is RequestMessage. */
export interface Envelope {
  readonly sender: RpcAddress | undefined;
  readonly name: string;
}

export function writeEnvelope(
  writer: ByteWriter,
  sender: RpcAddress | undefined,
  receiver: EndpointAddress,
): void {
  writeAddress(writer, tcpOnly(sender));
  writeAddress(writer, tcpOnly(receiver.address));
  writeUtf(writer, receiver.name);
}

export function readEnvelope(reader: ByteReader): Envelope {
  const sender = readAddress(reader);
  // The receiver's address is skipped, since a message is routed by its endpoint's name alone.
  readAddress(reader);
  return { sender, name: readUtf(reader) };
}

function writeAddress(writer: ByteWriter, address: RpcAddress | undefined): void {
  writer.u8(address ? 1 : 0);
  if (!address) return;
  writeUtf(writer, bracketed(address.host));
  writer.i32(address.port);
}

function readAddress(reader: ByteReader): RpcAddress | undefined {
  const present = reader.u8();
  if (present > 1)
    throw new RpcError("UNDECODABLE", `An envelope's address starts with ${present}, not 0 or 1`);
  return present ? toAddress(readUtf(reader), reader.i32()) : undefined;
}
