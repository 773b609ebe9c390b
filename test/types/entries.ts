// Brings in the declarations of every entry point, so that they are checked too.
export type * as cluster from "flintwire/cluster";
export type * as java from "flintwire/java";
export type * as otel from "flintwire/otel";
export type * as postgres from "flintwire/postgres";
export type * as spark from "flintwire/spark";
export type * as sqlite from "flintwire/sqlite";
export type * as transport from "flintwire/transport";
