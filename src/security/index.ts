import type { Authenticator, AuthResult, AuthStep } from "../transport/authenticator.js";
import { authenticate } from "./client.js";
import { type AuthOptions, resolveAuthOptions } from "./options.js";
import { ServerHandshake } from "./server.js";

export type { AuthOptions } from "./options.js";

/** Spark's shared-secret handshakes, for both the dialling and the listening side. */
export function sharedSecret(options: AuthOptions): Authenticator {
  const settings = resolveAuthOptions(options);
  return {
    connect: (exchange): Promise<AuthResult> => authenticate(settings, exchange),
    accept(): AuthStep {
      const handshake = new ServerHandshake(settings);
      return (request) => handshake.step(request);
    },
  };
}
