/** A ping may go unanswered for this many checks. A stall of the host counts as only one check, however long. */
const CHECKS = 4;

/** Calls `stuck` once a ping has had no answer for `afterMs`. Returns the way to stop. */
export function watchForStuck(afterMs: number, ping: () => Promise<unknown>, stuck: () => void): () => void {
  if (afterMs === Infinity) return () => {};
  let checks = 0;
  const answered = (): number => (checks = 0);
  const timer = setInterval(() => {
    if (checks++ === 0) ping().then(answered, answered);
    else if (checks > CHECKS) stuck();
  }, afterMs / CHECKS).unref();
  return () => clearInterval(timer);
}
