import { isMainThread } from "node:worker_threads";
import { RpcEnv } from "flintwire";

export default () => ({
  receive: (ref) => new Promise((resolve) => setTimeout(resolve, 100)).then(() => ref.send("handled")),
  receiveAndReply: (message) => {
    // A timer in a thread must not hold the process open.
    setTimeout(() => {}, 120_000);
    return message;
  },
  onStop() {
    for (const line of ["one", "two", "three"]) console.log(line);
  },
});

if (isMainThread) {
  const env = await RpcEnv.create();
  const ref = env.setupIsolatedEndpoint("it", import.meta.url);
  const [mode] = process.argv.slice(2);
  if (mode === "send") ref.send(env.setupEndpoint("printer", { receive: (text) => console.log(text) }));
  else console.log(await ref.ask("answered"));
  if (mode === "shutdown") await env.shutdown();
}
