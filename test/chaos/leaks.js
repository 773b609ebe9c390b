import { readdirSync, readlinkSync } from "node:fs";

/** Node lists only the timers that hold a process open, so every one is tracked here. */
function trackTimers() {
  const timers = new Map();
  const { setTimeout, setInterval, clearTimeout } = globalThis;
  const track = (timer, callback) => {
    timers.set(timer, callback);
    return timer;
  };
  globalThis.setInterval = (callback, ...rest) => track(setInterval(callback, ...rest), callback);
  globalThis.setTimeout = (callback, ms, ...args) => {
    const timer = setTimeout(() => {
      timers.delete(timer);
      callback(...args);
    }, ms);
    return track(timer, callback);
  };
  globalThis.clearTimeout = globalThis.clearInterval = (timer) => {
    timers.delete(timer);
    clearTimeout(timer);
  };
  return timers;
}

/** Some builds of Node open this on their own as they run, and keep it. flintwire never does. */
function isNodesRandomSource(fd) {
  try {
    return readlinkSync(`/dev/fd/${fd}`) === "/dev/urandom";
  } catch {
    return false;
  }
}

const countDescriptors = () =>
  process.platform === "win32" ? 0 : readdirSync("/dev/fd").filter((fd) => !isNodesRandomSource(fd)).length;
const countListeners = () => process.eventNames().reduce((sum, name) => sum + process.listenerCount(name), 0);

/** Returns a function that lists what the process has gained since this call. */
export function watchForLeaks() {
  const timers = trackTimers();
  const descriptors = countDescriptors();
  const listeners = countListeners();
  return () => [
    ...[...timers.values()].map((callback) => `a timer for ${callback}`),
    ...counted("descriptors", countDescriptors() - descriptors),
    ...counted("process listeners", countListeners() - listeners),
  ];
}

export const counted = (what, count) => (count > 0 ? [`${count} ${what}`] : []);

/** What an env still has in hand. */
export function pendingIn(env) {
  const { endpoints, peers } = env.stats();
  return [
    ...endpoints.flatMap((each) => counted(`messages in ${each.name}`, each.queued + each.running)),
    ...peers.flatMap((each) => counted(`messages for ${each.id}`, each.queued + each.pendingAsks)),
  ];
}
