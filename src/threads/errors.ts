import { type Delivery, ifPossible, isError, RpcError, type RpcErrorCode } from "../common/errors.js";
import { portableForms } from "../dialects/native/errors.js";
import type { Payloads } from "../dialects/payloads.js";

/** Something thrown, as part of a value. The codec alone would turn an RpcError into a RemoteError. */
export interface PackedError {
  /** What was thrown or, if there is a `code`, its cause. */
  readonly thrown: unknown;
  readonly code?: RpcErrorCode;
  readonly message?: string;
  readonly delivery?: Delivery;
}

/** Packs what was thrown for another thread, leaving out the parts that cannot travel. */
export function packError(error: unknown, payloads: Payloads): PackedError {
  if (error instanceof RpcError) {
    const { code, message, delivery, cause } = error;
    return {
      code,
      message,
      delivery,
      thrown: cause instanceof RpcError ? cause : packError(cause, payloads).thrown,
    };
  }
  const canTravel = (value: unknown): boolean => payloads.isPlain([value]);
  const forms = isError(error) ? ifPossible(() => [...portableForms(error, canTravel)]) : [error];
  return { thrown: forms?.find(canTravel) };
}

export function unpackError({ thrown, code, message = "", delivery }: Partial<PackedError>): unknown {
  return code ? new RpcError(code, message, { delivery, cause: thrown }) : thrown;
}
