import { RpcError } from "../common/errors.js";

const OPENINGS: readonly (readonly [RegExp, string])[] = [
  [/^PRI /, "HTTP/2 (or gRPC)"],
  [/^(GET |PUT |POST|HEAD|DELE|OPTI|PATC|CONN|TRAC|HTTP)/, "HTTP/1"],
  [/^SSH-/, "SSH"],
];

const TLS_ALERT = 0x15;
const TLS_HANDSHAKE = 0x16;
const TLS_MAJOR_VERSION = 3;
const HTTP2_SETTINGS = 4;

/** Names the protocol that a connection's first bytes belong to, if it is a well-known one. */
export function foreignProtocol(opening: Buffer): RpcError | undefined {
  if ((opening[0] === TLS_HANDSHAKE || opening[0] === TLS_ALERT) && opening[1] === TLS_MAJOR_VERSION) {
    return new RpcError(
      "TLS_FAILED",
      "The peer speaks TLS where plain text was expected. Set the `tls` option on both sides or on neither",
    );
  }
  const text = opening.toString("latin1", 0, 4);
  // An HTTP/2 server speaks first, with a short SETTINGS frame.
  const isHttp2Server = opening[0] === 0 && opening[1] === 0 && opening[3] === HTTP2_SETTINGS;
  const name = isHttp2Server ? "HTTP/2 (or gRPC)" : OPENINGS.find(([pattern]) => pattern.test(text))?.[1];
  if (name === undefined) return undefined;
  return new RpcError("PROTOCOL_ERROR", `The peer seems to speak ${name}, not Spark RPC. Check the port`);
}
