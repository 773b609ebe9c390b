export { Jvm, type JvmOptions, LIGHT_JVM, SPARK_JVM_OPTIONS } from "./jvm.js";
export { compileScala } from "./scala.js";
export { findSpark, JAVA, SPARK_VERSIONS, type Spark } from "./spark.js";
