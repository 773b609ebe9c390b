export { JavaCodec, type JavaCodecOptions } from "./codec.js";
export { JavaObject } from "./java-object.js";
export { CheckExistence, JvmFailure, type JvmPeer, type ScalaLine, ScalaLineNeeded } from "./peer.js";
export { type CaseClass, caseClass, type Field, type Infer, jvm, type Uid } from "./schema.js";
export { readUtf, writeUtf } from "./utf.js";
