import { nameRule, prefixOf, readConfig } from "../../cluster/format.js";
import { View } from "../../cluster/view.js";
import { onAbort } from "../../common/abort-watch.js";
import { ifPossible, RpcError } from "../../common/errors.js";
import { checkOption } from "../../common/options.js";
import { quote } from "../../common/text.js";
import { CommandError, EXIT, exitCodeOf } from "../exit.js";
import { type OpenStore, openStore, type StoreFlags } from "../open-store.js";
import { warn } from "../output.js";

/** A cluster as its store has it now. */
export interface Listing extends OpenStore {
  readonly view: View;
  readonly shards: number;
}

/** Runs `use` on a cluster that exists, and closes its store afterwards. It neither joins nor creates anything. */
export async function withCluster<T>(
  cluster: string,
  flags: StoreFlags,
  signal: AbortSignal,
  use: (listing: Listing) => T | Promise<T>,
): Promise<T> {
  checkOption("cluster name", cluster, nameRule);
  const opened = openStore(flags);
  try {
    const view = await read(opened, cluster, signal);
    if (!view.config)
      throw new CommandError(EXIT.notFound, `There is no cluster named ${quote(cluster)} in ${opened.place}`);
    return await use({ ...opened, view, shards: readConfig(view.config) });
  } finally {
    opened.close?.();
  }
}

async function read({ store, aboutSignIn }: OpenStore, cluster: string, signal: AbortSignal): Promise<View> {
  const view = new View(store, prefixOf(cluster), warn);
  // A request to a store cannot be withdrawn, and there is nothing to tidy.
  const stopListening = onAbort(signal, () => process.exit(EXIT.interrupted));
  try {
    await view.read();
    return view;
  } catch (error) {
    if (!(error instanceof RpcError)) throw error;
    // As a CommandError it gets no advice on an env's secret and TLS, which are not the store's.
    const advice = error.code === "AUTH_FAILED" ? `. ${aboutSignIn}` : "";
    throw new CommandError(exitCodeOf(error), error.message + advice);
  } finally {
    stopListening();
  }
}

export function namesUnder(view: View, kind: "groups" | "hosts" | "shards"): string[] {
  const names = view.folderNames
    .filter((folder) => folder.startsWith(`${kind}/`))
    .map((folder) => folder.split("/")[1] as string);
  return names.map((name) => ifPossible(() => decodeURIComponent(name)) ?? name).sort();
}

export function keyedNames({ view }: Listing): string[] {
  return [...new Set([...namesUnder(view, "hosts"), ...namesUnder(view, "shards")])];
}

export function hosted(listing: Listing, endpoint: string): string {
  if (keyedNames(listing).includes(endpoint)) return endpoint;
  throw new CommandError(EXIT.notFound, `No process hosts a keyed endpoint named ${quote(endpoint)}`);
}
