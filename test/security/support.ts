import { expect } from "vitest";
import { RpcError } from "../../src/common/errors.js";
import { sharedSecret } from "../../src/security/index.js";
import type { AuthResult } from "../../src/transport/authenticator.js";

/** Runs a handshake in memory, passing failures back as the transport does. */
export async function handshake(clientOptions, serverOptions, alter = (message, _index) => message) {
  const step = sharedSecret(serverOptions).accept();
  const messages = [];
  const pass = (message) => alter(message, messages.push(message) - 1);
  let server: AuthResult | undefined;
  const client = await sharedSecret(clientOptions).connect(async (request) => {
    const { reply, result } = await step(pass(request)).catch((error) => {
      throw error instanceof RpcError ? new RpcError("REQUEST_FAILED", error.message) : error;
    });
    server = result;
    return pass(reply);
  });
  return { client, server, messages };
}

export function decrypt(cipher, ...pieces) {
  const plain = [];
  for (const piece of pieces) cipher.decrypt(piece, (bytes) => plain.push(Buffer.from(bytes)));
  return Buffer.concat(plain);
}

/** Bytes that start as a frame does. */
export function frameLike(length) {
  return Buffer.from(Uint8Array.from({ length }, (_, i) => (i < 4 ? 0 : i % 251)));
}

export function failure(code, pattern) {
  return expect.objectContaining({ code, message: expect.stringMatching(pattern) });
}
