import { setTimeout as sleep } from "node:timers/promises";

const START_TIMEOUT_MS = 60_000;

/** Posts to a server that is starting, until it succeeds. */
export async function postWhenReady(url: string, json?: object): Promise<void> {
  const signal = AbortSignal.timeout(START_TIMEOUT_MS);
  const content = json && { body: JSON.stringify(json), headers: { "content-type": "application/json" } };
  let answer = "nothing";
  for (; !signal.aborted; await sleep(100)) {
    const response = await fetch(url, { method: "POST", ...content, signal }).catch(() => {});
    if (response?.ok) return;
    answer = (await response?.text()) ?? answer;
  }
  throw new Error(`${url} answered ${answer}`);
}
