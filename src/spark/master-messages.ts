import { caseClass, type Infer, jvm, type Uid } from "../java/index.js";

// The Master's protocol. A reply's class lists only the fields that are used.

const DEPLOY = "org.apache.spark.deploy.";
const MESSAGES = `${DEPLOY}DeployMessages$`;

/** No UID of Spark's messages changed within Spark 3 (Scala 2.12) or within Spark 4 (Scala 2.13). */
export function uids(spark3: bigint, spark4: bigint): Uid {
  return { "2.12": spark3, "2.13": spark4 };
}

const strings = jvm.list(jvm.string);

const RecoveryState = jvm.enumeration({
  className: `${DEPLOY}master.RecoveryState$`,
  uid: uids(9116692593285794490n, -6691380842819359967n),
  values: ["STANDBY", "ALIVE", "RECOVERING", "COMPLETING_RECOVERY"],
});

const DriverState = jvm.enumeration({
  className: `${DEPLOY}master.DriverState$`,
  uid: uids(-9100895842830691601n, -1220316901146488549n),
  values: ["SUBMITTED", "RUNNING", "FINISHED", "RELAUNCHING", "UNKNOWN", "KILLED", "FAILED", "ERROR"],
});

const Command = caseClass("Command", {
  className: `${DEPLOY}Command`,
  uid: uids(-7098307370860582211n, 8406518256943838952n),
  fields: {
    mainClass: jvm.string,
    arguments: strings,
    environment: jvm.map(jvm.string, jvm.string),
    classPathEntries: strings,
    libraryPathEntries: strings,
    javaOpts: strings,
  },
});

const ResourceRequirement = caseClass("ResourceRequirement", {
  className: "org.apache.spark.resource.ResourceRequirement",
  uid: uids(-294983194822912093n, 8620403987018219005n),
  fields: { resourceName: jvm.string, amount: jvm.int, numParts: jvm.int },
});

export const DriverDescription = caseClass("DriverDescription", {
  className: `${DEPLOY}DriverDescription`,
  uid: uids(6857588364864877158n, -809178530656055453n),
  fields: {
    jarUrl: jvm.string,
    mem: jvm.int,
    cores: jvm.int,
    supervise: jvm.boolean,
    command: Command,
    resourceReqs: jvm.list(ResourceRequirement),
  },
});

const WorkerInfo = caseClass("WorkerInfo", {
  className: `${DEPLOY}master.WorkerInfo`,
  uid: uids(-8234335936047841715n, -329449204431697313n),
  fields: {
    id: jvm.string,
    host: jvm.string,
    port: jvm.int,
    cores: jvm.int,
    memory: jvm.int,
    webUiAddress: jvm.string,
  },
});

const ApplicationDescription = caseClass("ApplicationDescription", {
  className: `${DEPLOY}ApplicationDescription`,
  uid: uids(-6826680068825109317n, -2632783909929761209n),
  fields: { name: jvm.string, user: jvm.string, maxCores: jvm.option(jvm.int), appUiUrl: jvm.string },
});

export const ApplicationInfo = caseClass("ApplicationInfo", {
  className: `${DEPLOY}master.ApplicationInfo`,
  uid: uids(8421893328388803427n, -6365190080180999946n),
  fields: { id: jvm.string, submitDate: jvm.date, desc: ApplicationDescription, driver: jvm.ref() },
});

export const DriverInfo = caseClass("DriverInfo", {
  className: `${DEPLOY}master.DriverInfo`,
  uid: uids(-6369014847429205186n, -840902290138163027n),
  fields: { id: jvm.string, submitDate: jvm.date, desc: DriverDescription },
});

const RequestMasterState = caseClass("RequestMasterState", {
  className: `${MESSAGES}RequestMasterState$`,
  uid: uids(-6953120368494249720n, 747665300976380874n),
});

export const MasterStateResponse = caseClass("MasterStateResponse", {
  className: `${MESSAGES}MasterStateResponse`,
  uid: uids(-7003209326892940194n, -4369730164564887363n),
  fields: {
    host: jvm.string,
    port: jvm.int,
    restPort: jvm.option(jvm.int),
    status: RecoveryState,
    workers: jvm.array(WorkerInfo),
    activeApps: jvm.array(ApplicationInfo),
    completedApps: jvm.array(ApplicationInfo),
    activeDrivers: jvm.array(DriverInfo),
    completedDrivers: jvm.array(DriverInfo),
  },
});

const RequestSubmitDriver = caseClass("RequestSubmitDriver", {
  className: `${MESSAGES}RequestSubmitDriver`,
  uid: uids(2086705296795265444n, -4723813690162202536n),
  fields: { driverDescription: DriverDescription },
});

const SubmitDriverResponse = caseClass("SubmitDriverResponse", {
  className: `${MESSAGES}SubmitDriverResponse`,
  uid: uids(-80670711167889761n, 1264692137852214334n),
  fields: { success: jvm.boolean, driverId: jvm.option(jvm.string), message: jvm.string },
});

const RequestDriverStatus = caseClass("RequestDriverStatus", {
  className: `${MESSAGES}RequestDriverStatus`,
  uid: uids(-5846948205890614879n, -1863272440264723007n),
  fields: { driverId: jvm.string },
});

export const DriverStatusResponse = caseClass("DriverStatusResponse", {
  className: `${MESSAGES}DriverStatusResponse`,
  uid: uids(-3465802222189996071n, -4025416254008241436n),
  fields: {
    found: jvm.boolean,
    state: jvm.option(DriverState),
    workerId: jvm.option(jvm.string),
    workerHostPort: jvm.option(jvm.string),
    exception: jvm.option(jvm.any),
  },
});

const RequestKillDriver = caseClass("RequestKillDriver", {
  className: `${MESSAGES}RequestKillDriver`,
  uid: uids(7763132472584695338n, -6009959939375207245n),
  fields: { driverId: jvm.string },
});

const KillDriverResponse = caseClass("KillDriverResponse", {
  className: `${MESSAGES}KillDriverResponse`,
  uid: uids(-5685580032327227420n, 7353456796753276811n),
  fields: { success: jvm.boolean, message: jvm.string },
});

const KillExecutors = caseClass("KillExecutors", {
  className: `${MESSAGES}KillExecutors`,
  uid: uids(-3955979353196882338n, 9133637256198584554n),
  fields: { appId: jvm.string, executorIds: strings },
});

const DecommissionWorkersOnHosts = caseClass("DecommissionWorkersOnHosts", {
  className: `${MESSAGES}DecommissionWorkersOnHosts`,
  uid: uids(-4245048730789221583n, 2582546299461359131n),
  fields: { hostnames: strings },
});

export const MASTER_CLASSES = [
  RequestMasterState,
  MasterStateResponse,
  RequestSubmitDriver,
  SubmitDriverResponse,
  RequestDriverStatus,
  DriverStatusResponse,
  RequestKillDriver,
  KillDriverResponse,
  KillExecutors,
  DecommissionWorkersOnHosts,
];

export interface MasterEndpoint {
  receiveAndReply: {
    RequestMasterState(message: Infer<typeof RequestMasterState>): Infer<typeof MasterStateResponse>;
    RequestSubmitDriver(message: Infer<typeof RequestSubmitDriver>): Infer<typeof SubmitDriverResponse>;
    RequestDriverStatus(message: Infer<typeof RequestDriverStatus>): Infer<typeof DriverStatusResponse>;
    RequestKillDriver(message: Infer<typeof RequestKillDriver>): Infer<typeof KillDriverResponse>;
    KillExecutors(message: Infer<typeof KillExecutors>): boolean;
    DecommissionWorkersOnHosts(message: Infer<typeof DecommissionWorkersOnHosts>): number;
  };
}
