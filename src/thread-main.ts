import { type MessagePort, parentPort, workerData } from "node:worker_threads";
import { Guest } from "./rpc/threads/guest/guest.js";

new Guest(parentPort as MessagePort, workerData).serve();
