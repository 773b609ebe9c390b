/** `attempts` counts the threads that got this far. The first `crashes` of them exit in onStart. */
export default function faulty({ returns, attempts, crashes }) {
  if (returns) return returns;
  const attempt = Atomics.add(new Int32Array(attempts), 0, 1);
  return {
    onStart: () => attempt < crashes && process.exit(9),
    receiveAndReply: () => attempt,
  };
}
