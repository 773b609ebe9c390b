// The codec itself is in codec.ts, which is loaded only where it is needed.
export { JavaObject } from "./java-object.js";
export { CheckExistence, JvmFailure, type JvmPeer, type ScalaLine, ScalaLineNeeded } from "./peer.js";
export { type CaseClass, caseClass, type Field, type Infer, jvm, type Uid } from "./schema.js";
export { readStringStream, writeStringStream } from "./string-stream.js";
export { readUtf, writeUtf } from "./utf.js";
