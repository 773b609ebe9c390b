import { joinCluster } from "../../cluster/cluster.js";
import { keyRule } from "../../cluster/format.js";
import { checkOption } from "../../common/options.js";
import type { CommonFlags } from "../conf.js";
import type { StoreFlags } from "../open-store.js";
import { printReply, readMessage } from "./call.js";
import { hosted, withCluster } from "./with-cluster.js";
import { withEnv } from "./with-env.js";

/** It joins as any caller does, so that the ask follows a key that moves. */
export async function askKey(
  [name, endpoint, key, json]: readonly [string, string, string, string],
  flags: StoreFlags & CommonFlags & { readonly idempotencyKey?: string },
  signal: AbortSignal,
): Promise<void> {
  checkOption("key", key, keyRule);
  const message = await readMessage(json, signal);
  await withCluster(name, flags, signal, (listing) =>
    withEnv(flags, async (env) => {
      hosted(listing, endpoint);
      const cluster = await joinCluster(env, { name, store: listing.store, shards: listing.shards });
      await printReply(
        await cluster
          .keyedRef(endpoint)
          .forKey(key)
          .ask(message, { signal, idempotencyKey: flags.idempotencyKey }),
        signal,
      );
    }),
  );
}
