import { type BatchObservableResult, type MeterProvider, metrics } from "@opentelemetry/api";
import { MEMBER_STATES } from "../common/events.js";
import { checkOptions, rules } from "../common/options.js";
import type { RpcEnv } from "../env/rpc-env.js";
import type { ClusterStats } from "../env/stats.js";
import type { GroupStats } from "../groups/group-ref.js";
import { SCOPE } from "./interceptor.js";

/** Reports `env.stats()` as metrics at each collection, until the env closes. */
export function observeStats(
  env: Pick<RpcEnv, "stats" | "closed">,
  options: { readonly meterProvider?: MeterProvider | undefined } = {},
): void {
  checkOptions("observeStats", options, { meterProvider: rules.object });
  const meter = (options.meterProvider ?? metrics).getMeter(SCOPE);
  const instruments = {
    queued: meter.createObservableGauge("flintwire.endpoint.queued", { unit: "{message}" }),
    handled: meter.createObservableCounter("flintwire.endpoint.handled", { unit: "{message}" }),
    failed: meter.createObservableCounter("flintwire.endpoint.failed", { unit: "{message}" }),
    peers: meter.createObservableGauge("flintwire.peers", { unit: "{peer}" }),
    pendingAsks: meter.createObservableGauge("flintwire.asks.pending", { unit: "{ask}" }),
    deadLetters: meter.createObservableCounter("flintwire.dead_letters", { unit: "{message}" }),
    members: meter.createObservableGauge("flintwire.group.members", { unit: "{member}" }),
    asks: meter.createObservableCounter("flintwire.group.asks", { unit: "{ask}" }),
    retries: meter.createObservableCounter("flintwire.group.retries", { unit: "{ask}" }),
    hedges: meter.createObservableCounter("flintwire.group.hedges", { unit: "{ask}" }),
    overBudget: meter.createObservableCounter("flintwire.group.over_budget", { unit: "{ask}" }),
    ejections: meter.createObservableCounter("flintwire.group.ejections", { unit: "{ejection}" }),
    clusterMembers: meter.createObservableGauge("flintwire.cluster.members", { unit: "{member}" }),
    leaseAge: meter.createObservableGauge("flintwire.cluster.lease.age", { unit: "s" }),
    lostLeases: meter.createObservableCounter("flintwire.cluster.lease.lost", { unit: "{lease}" }),
    keys: meter.createObservableGauge("flintwire.keyed.keys", { unit: "{key}" }),
    shards: meter.createObservableGauge("flintwire.keyed.shards", { unit: "{shard}" }),
    waiting: meter.createObservableGauge("flintwire.keyed.waiting", { unit: "{call}" }),
    commits: meter.createObservableCounter("flintwire.durable.commits", { unit: "{commit}" }),
    committedKeys: meter.createObservableCounter("flintwire.durable.commit.keys", { unit: "{key}" }),
    commitTime: meter.createObservableCounter("flintwire.durable.commit.time", { unit: "s" }),
    failedCommits: meter.createObservableCounter("flintwire.durable.commit.failures", { unit: "{commit}" }),
    alarms: meter.createObservableCounter("flintwire.durable.alarms", { unit: "{alarm}" }),
    failedAlarms: meter.createObservableCounter("flintwire.durable.alarm.failures", { unit: "{alarm}" }),
    alarmLateness: meter.createObservableCounter("flintwire.durable.alarm.lateness", { unit: "s" }),
  };

  /** Groups that have one name are added up. Every state is reported, so that one that empties falls to 0. */
  const collectGroups = (result: BatchObservableResult, groups: readonly GroupStats[]): void => {
    for (const name of new Set(groups.map((group) => group.name))) {
      const named = groups.filter((group) => group.name === name);
      const attributes = { "flintwire.group": name };
      for (const figure of ["asks", "retries", "hedges", "overBudget", "ejections"] as const) {
        result.observe(
          instruments[figure],
          named.reduce((sum, group) => sum + group[figure], 0),
          attributes,
        );
      }
      const members = named.flatMap((group) => group.members);
      for (const state of MEMBER_STATES) {
        const { length } = members.filter((member) => member.state === state);
        result.observe(instruments.members, length, { ...attributes, "flintwire.member.state": state });
      }
    }
  };

  const collectCluster = (result: BatchObservableResult, cluster: ClusterStats): void => {
    const attributes = { "flintwire.cluster": cluster.name };
    result.observe(instruments.clusterMembers, cluster.members, attributes);
    result.observe(instruments.leaseAge, cluster.sinceRenewalMs / 1000, attributes);
    result.observe(instruments.lostLeases, cluster.lostLeases, attributes);
    for (const keyed of cluster.keyed) {
      const named = { ...attributes, "flintwire.keyed": keyed.name };
      for (const figure of ["keys", "shards", "waiting"] as const) {
        result.observe(instruments[figure], keyed[figure], named);
      }
      const { durable } = keyed;
      if (!durable) continue;
      for (const figure of ["commits", "committedKeys", "failedCommits", "alarms", "failedAlarms"] as const) {
        result.observe(instruments[figure], durable[figure], named);
      }
      result.observe(instruments.commitTime, durable.commitMs / 1000, named);
      result.observe(instruments.alarmLateness, durable.alarmLateMs / 1000, named);
    }
  };

  const collect = (result: BatchObservableResult): void => {
    const { endpoints, peers, groups, clusters, deadLetters } = env.stats();
    collectGroups(result, groups);
    for (const cluster of clusters) collectCluster(result, cluster);
    for (const endpoint of endpoints) {
      for (const figure of ["queued", "handled", "failed"] as const) {
        result.observe(instruments[figure], endpoint[figure], { "flintwire.endpoint": endpoint.name });
      }
    }
    const pendingAsks = peers.reduce((sum, peer) => sum + peer.pendingAsks, 0);
    result.observe(instruments.peers, peers.filter((peer) => peer.dialect !== undefined).length);
    result.observe(instruments.pendingAsks, pendingAsks);
    result.observe(instruments.deadLetters, deadLetters);
  };

  const observed = Object.values(instruments);
  meter.addBatchObservableCallback(collect, observed);
  void env.closed.then(() => meter.removeBatchObservableCallback(collect, observed));
}
