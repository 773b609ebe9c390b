export { isRef } from "./calls/endpoint-ref.js";
export type { Call } from "./calls/interceptors.js";
export { type Methods, methods } from "./calls/methods.js";
export type { RpcAddress } from "./common/address.js";
export { type Delivery, RemoteError, RpcError, type RpcErrorCode } from "./common/errors.js";
export type { DeadLetter, DiagnosticEvents, Logger, MemberState } from "./common/events.js";
export type { LogEntry } from "./common/log-entry.js";
export type {
  Accepts,
  AskHandlers,
  AskOptions,
  Audited,
  Detached,
  DrainedOptions,
  MessageOf,
  Metadata,
  Peer,
  Ref,
  Remote,
  ReplyOf,
  SendHandlers,
  SendOptions,
} from "./common/ref.js";
export { type ValueType, type ValueTypes, valueType } from "./common/value-type.js";
export type { Fence } from "./dispatch/family-setup.js";
export { detached } from "./dispatch/outcomes.js";
export {
  type Context,
  defineEndpoint,
  type EndpointContext,
  type Hooks,
  type Implementation,
  type IncomingCall,
  type Interceptor,
  implementEndpoint,
} from "./env/endpoint.js";
export type { EndpointFamily, Extension, ExtensionHooks, FamilyOptions } from "./env/extension.js";
export type { RpcEnvOptions } from "./env/options.js";
export { RpcEnv } from "./env/rpc-env.js";
export type { ShutdownReport } from "./env/shutdown.js";
export type {
  ClusterStats,
  DurableStats,
  EndpointStats,
  EnvStats,
  KeyedStats,
  PeerStats,
} from "./env/stats.js";
export { type Schema, validated } from "./env/validated.js";
export type { WatchOptions, WatchResult } from "./env/watch.js";
export { follow } from "./feeds/follow.js";
export type { FollowOptions } from "./feeds/follower.js";
export { sseResponse } from "./feeds/sse-response.js";
export type { FileChannel } from "./files/downloads.js";
export type { FileServer } from "./files/served-files.js";
export { type DnsOptions, dnsMembers, srvMembers } from "./groups/dns.js";
export type {
  GroupAskOptions,
  GroupMember,
  GroupRef,
  GroupStats,
  KeyRef,
  MemberList,
  MemberOutcome,
  MemberSource,
} from "./groups/group-ref.js";
export type { ScalaLine } from "./java/index.js";
export { type CaseClass, caseClass, type Field, type Infer, JavaObject, jvm } from "./java/index.js";
export type { TlsOptions } from "./pipes/tls.js";
export type { TlsUpdate } from "./pipes/tls-setup.js";
export type { AuthOptions } from "./security/index.js";
export type { IsolatedEndpointOptions } from "./threads/isolated-endpoints.js";
export { transfer } from "./threads/transfer.js";
export type { PeerIdentity } from "./transport/authenticator.js";
