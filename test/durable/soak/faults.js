import { setTimeout as sleep } from "node:timers/promises";

/** Long enough for another host to take the keys over, and to write to them. */
const pastLease = ({ options }, random) => options.leaseMs + random.between(800, 1600);

/** A fault of one host, which waits until no other fault has that host. */
const onHost = (strike) => (fleet, random, exclusively) => {
  const host = random.pick(fleet.hosts);
  return exclusively(host, () => strike(host, fleet, random));
};

const stall = (what) =>
  onHost(async ({ child }, fleet, random) => {
    const ms = pastLease(fleet, random);
    child.send({ what, ms });
    await sleep(ms);
  });

const cut =
  (when) =>
  ({ database }, random) =>
    database.cutCommit(when, random);

/** Each fault has undone itself when it resolves. One that resolves with false found nothing to strike. */
export const FAULTS = {
  kill: onHost(async (host, { options }, random) => {
    await host.end("SIGKILL");
    // Half of the time it is back at its address while its old lease still runs.
    await sleep(random.oneIn(2) ? 0 : random.below(options.leaseMs * 1.5));
    await host.start();
  }),

  freeze: onHost(async ({ child }, fleet, random) => {
    child.kill("SIGSTOP");
    await sleep(pastLease(fleet, random));
    child.kill("SIGCONT");
  }),

  "late commits": stall("writes"),
  "late answers": stall("answers"),

  async "rolling restart"({ hosts }, _random, exclusively) {
    for (const host of hosts) await exclusively(host, () => host.end("SIGTERM").then(() => host.start()));
  },

  "cut before COMMIT": cut("before"),
  "cut during COMMIT": cut("during"),
  "cut after COMMIT": cut("after"),

  "database crash": ({ database }, random, exclusively) =>
    exclusively(database, () => database.crash(random.below(1000))),

  failover: ({ database }, _random, exclusively) => exclusively(database, () => database.failOver()),
};

/** The faults that any store can be put through, each as often as it is listed. */
export const HOST_FAULTS = [
  "kill",
  "kill",
  "freeze",
  "freeze",
  "late commits",
  "late answers",
  "rolling restart",
];
const CUTS = ["cut before COMMIT", "cut during COMMIT", "cut after COMMIT"];
export const POSTGRES_FAULTS = [...HOST_FAULTS, ...CUTS, ...CUTS, "database crash", "failover"];
