export { RemoteError, RpcError } from "./common/errors.js";
export { JavaObject } from "./java/java-object.js";
export type { ScalaLine } from "./java/peer.js";
export { type CaseClass, caseClass, type Field, type Infer, jvm } from "./java/schema.js";
export { type ReadJavaOptions, readJava, type WriteJavaOptions, writeJava } from "./java/standalone.js";
