// The changelog's upgrade steps, made on the release's own programs. Any other break fails the tests.

/** `joinCluster` needs a store. The release's default was one store in memory for the whole process. */
export function upgraded(program: string): string {
  const edited = program.replace(/(joinCluster\(\w+, \{ name: "\w+") \}/g, "$1, store: sharedStore }");
  if (edited === program) return program;
  const store =
    'import { memoryStore as newStore } from "flintwire/cluster";\nconst sharedStore = newStore();\n';
  return store + edited;
}

/** The release's API report, without what the changelog says is gone. */
export function withoutBreaks(report: string): string {
  return report
    .replace(/^export interface ClusterOptions \{.*?^\}/ms, (text) =>
      text.replace(/store\?: ClusterStore \| undefined/, "store: ClusterStore"),
    )
    .replace(/^export interface Extension \{.*?^\}/ms, (text) =>
      text.replace(/^ +(readonly askTimeoutMs|copy|holdsStream|stopStreams)\b.*\n/gm, ""),
    );
}
