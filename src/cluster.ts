export {
  type Cluster,
  type ClusterOptions,
  type DurableEndpointOptions,
  joinCluster,
  type KeyedEndpointOptions,
} from "./cluster/cluster.js";
export type { EtcdOptions } from "./cluster/etcd/options.js";
export { etcdStore } from "./cluster/etcd/store.js";
export type { ClusterMember } from "./cluster/format.js";
export type { Ownership } from "./cluster/grant.js";
export type { KeyedRef } from "./cluster/keyed-ref.js";
export { memoryStore } from "./cluster/memory-store.js";
export type { ClusterStore, StoreChange, StoreEntry } from "./cluster/store.js";
export type { ListOptions } from "./durable/ranges.js";
export type {
  Durable,
  DurableStorage,
  Stored,
  StoredLog,
  StoredMap,
  StoredValue,
} from "./durable/storage.js";
