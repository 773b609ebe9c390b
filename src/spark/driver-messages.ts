import type { Ref } from "../common/ref.js";
import { caseClass, type Infer, jvm } from "../java/index.js";
import { uids } from "./master-messages.js";

// The protocols of a driver's endpoints. A reply's class lists only the fields that are used.

const SCHEDULER = "org.apache.spark.scheduler.cluster.CoarseGrainedClusterMessages$";
const STORAGE = "org.apache.spark.storage.BlockManagerMessages$";
const STATUS = "org.apache.spark.status.api.v1.";

const RetrieveSparkAppConfig = caseClass("RetrieveSparkAppConfig", {
  className: `${SCHEDULER}RetrieveSparkAppConfig`,
  uid: uids(-6712847925685497919n, 7017594059367549417n),
  fields: { resourceProfileId: jvm.int },
});

const SparkAppConfig = caseClass("SparkAppConfig", {
  className: `${SCHEDULER}SparkAppConfig`,
  uid: uids(-2364591030179560014n, 6428269128598187261n),
  fields: { sparkProperties: jvm.list(jvm.tuple(jvm.string, jvm.string)) },
});

const GetMemoryStatus = caseClass("GetMemoryStatus", {
  className: `${STORAGE}GetMemoryStatus$`,
  uid: uids(4458907399956321760n, -7426049479162355480n),
});

const RddBlockId = caseClass("RDDBlockId", {
  className: "org.apache.spark.storage.RDDBlockId",
  uid: uids(1819956721017392428n, -7629839697215886666n),
  fields: { rddId: jvm.int, splitIndex: jvm.int },
});

const GetLocations = caseClass("GetLocations", {
  className: `${STORAGE}GetLocations`,
  uid: uids(6330411889548053875n, 737843815305742853n),
  fields: { blockId: RddBlockId },
});

const GetExecutorEndpointRef = caseClass("GetExecutorEndpointRef", {
  className: `${STORAGE}GetExecutorEndpointRef`,
  uid: uids(7017346765764593716n, 2567718527198820197n),
  fields: { executorId: jvm.string },
});

const TriggerThreadDump = caseClass("TriggerThreadDump", {
  className: `${STORAGE}TriggerThreadDump$`,
  uid: uids(-5183099363127974882n, 3130120004822134596n),
});

const StackTrace = caseClass("StackTrace", {
  className: `${STATUS}StackTrace`,
  uid: uids(-6859119705961179080n, 8861191017154530689n),
  fields: { elems: jvm.list(jvm.string) },
});

export const ThreadStackTrace = caseClass("ThreadStackTrace", {
  className: `${STATUS}ThreadStackTrace`,
  uid: uids(6053611629238994127n, -6338824463935730914n),
  fields: {
    threadId: jvm.long,
    threadName: jvm.string,
    /** A `Thread.State`. */
    threadState: jvm.any,
    stackTrace: StackTrace,
    blockedByThreadId: jvm.option(jvm.long),
    blockedByLock: jvm.string,
    holdingLocks: jvm.list(jvm.string),
  },
});

export const DRIVER_CLASSES = [
  RetrieveSparkAppConfig,
  SparkAppConfig,
  GetMemoryStatus,
  GetLocations,
  GetExecutorEndpointRef,
  TriggerThreadDump,
  ThreadStackTrace,
];

export interface SchedulerEndpoint {
  receiveAndReply: {
    RetrieveSparkAppConfig(message: Infer<typeof RetrieveSparkAppConfig>): Infer<typeof SparkAppConfig>;
  };
}

/** Each `unknown` is a BlockManagerId, which writes itself and so arrives as a JavaObject. */
export interface BlockManagerMasterEndpoint {
  receiveAndReply: {
    GetMemoryStatus(message: Infer<typeof GetMemoryStatus>): Map<unknown, [max: bigint, free: bigint]>;
    GetLocations(message: Infer<typeof GetLocations>): unknown[];
    GetExecutorEndpointRef(message: Infer<typeof GetExecutorEndpointRef>): Ref | undefined;
  };
}

export interface StorageEndpoint {
  receiveAndReply: {
    TriggerThreadDump(message: Infer<typeof TriggerThreadDump>): Infer<typeof ThreadStackTrace>[];
  };
}
