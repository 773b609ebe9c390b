import { detached } from "flintwire";
import { createEnv, deferred, recorder } from "../../support/envs.js";
import subject from "./subject.js";

export const fixture = (name) => new URL(name, import.meta.url);

/** Hears the subject's notes, and holds it at gates until the test opens them. */
function probeOn(env) {
  const notes = new Map();
  const gates = new Map();
  const entry = (map, key, make) => map.get(key) ?? map.set(key, make()).get(key);
  const heard = (event) => entry(notes, event, recorder);
  const gate = (name) => entry(gates, name, deferred);
  const ref = env.setupEndpoint("probe", {
    receive: { note: ({ type, event, ...fields }) => heard(event).push(fields) },
    receiveAndReply: {
      gate({ name, threadId }) {
        heard(name).push({ threadId });
        return detached(gate(name).promise);
      },
    },
  });
  return { ref, heard, open: (name, value?) => gate(name).resolve(value) };
}

/** The subject under the name "it", on the main thread if `threads` is absent. */
export async function host({ threads, env: options, ...data } = {}) {
  const env = await createEnv({ port: 0, ...options });
  const { ref: probe, heard, open } = probeOn(env);
  const local = threads
    ? env.setupIsolatedEndpoint("it", fixture("subject.js"), { threads, data: { probe, ...data } })
    : env.setupEndpoint("it", subject({ probe, ...data }));
  const stats = () => env.stats().endpoints.find(({ name }) => name === "it");
  return { env, local, heard, open, stats };
}

export async function collect(stream) {
  const items = [];
  for await (const item of stream) items.push(item);
  return items;
}

export const upTo = (count) => Array.from({ length: count }, (_, n) => n);
