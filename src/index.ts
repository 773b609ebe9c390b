export type { RpcAddress } from "./common/address.js";
export { type Delivery, RemoteError, RpcError, type RpcErrorCode } from "./common/errors.js";
export type {
  Accepts,
  AskHandlers,
  AskOptions,
  Audited,
  Detached,
  MessageOf,
  Metadata,
  Peer,
  Ref,
  Remote,
  ReplyOf,
  SendHandlers,
  SendOptions,
} from "./common/ref.js";
export type { ScalaLine } from "./java/index.js";
export { type CaseClass, caseClass, type Field, type Infer, JavaObject, jvm } from "./java/index.js";
export type { Call, IncomingCall, Interceptor } from "./rpc/calls/interceptors.js";
export { isRef } from "./rpc/calls/is-ref.js";
export { detached } from "./rpc/dispatch/outcomes.js";
export {
  type Context,
  defineEndpoint,
  type EndpointContext,
  type Hooks,
  type Implementation,
  implementEndpoint,
} from "./rpc/endpoint.js";
export { RpcEnv, type ShutdownReport } from "./rpc/env.js";
export type { DeadLetter, DiagnosticEvents, Logger } from "./rpc/events.js";
export type { FileChannel, FileServer } from "./rpc/files/index.js";
export type { RpcEnvOptions } from "./rpc/options.js";
export type { EndpointStats, EnvStats, PeerStats } from "./rpc/stats.js";
export type { IsolatedEndpointOptions } from "./rpc/threads/isolated-endpoint.js";
export { type Schema, validated } from "./rpc/validated.js";
export type { AuthOptions } from "./security/index.js";
export type { PeerIdentity } from "./transport/authenticator.js";
export type { TlsOptions } from "./transport/options.js";
