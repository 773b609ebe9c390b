/** Milliseconds on a clock that never goes back. `performance.now()` would load ten modules at every start. */
export function clockMs(): number {
  const time = process.hrtime();
  return time[0] * 1000 + time[1] / 1e6;
}
