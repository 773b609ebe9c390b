export { type Block, BlockClient, type BlockClientOptions } from "./spark/blocks.js";
export type { ClientOptions, RequestOptions } from "./spark/client-options.js";
export { DriverClient } from "./spark/driver.js";
export type { BlockLocation, StorageMemory, ThreadTrace } from "./spark/driver-state.js";
export { MasterClient, type WatchOptions } from "./spark/master.js";
export type {
  ApplicationInfo,
  DriverInfo,
  DriverState,
  DriverStatus,
  MasterState,
  WorkerInfo,
} from "./spark/master-state.js";
export type { RedactionOptions } from "./spark/redaction.js";
export { optionsFromSparkConf, type SparkConfOptions, type SparkSettings } from "./spark/settings.js";
export type { Submission } from "./spark/submission.js";
