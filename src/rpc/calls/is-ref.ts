import type { Ref } from "../../common/ref.js";
import { EndpointRef } from "./endpoint-ref.js";

/** Whether a value is a ref, for use in a schema. It cannot tell the endpoint's protocol. */
export function isRef(value: unknown): value is Ref {
  return value instanceof EndpointRef;
}
