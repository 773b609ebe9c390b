import { randomBytes } from "node:crypto";
import { isSameAddress } from "../common/address.js";
import { folders, type Whereabouts } from "./format.js";
import type { View } from "./view.js";

// One env at a time can bind a socket, and an env stops answering for its keys before it gives its socket up.
// So the env that has the socket now need not wait for the lease of one that had it before.

const envIds = new WeakMap<object, string>();

/** Identifies a socket and the env that has bound it. The env's id keeps one that joins twice from ending its lease. */
export function bindingOf(env: object, socket: string | undefined): Whereabouts["binding"] {
  const id = envIds.get(env) ?? randomBytes(8).toString("hex");
  envIds.set(env, id);
  return socket === undefined ? undefined : { socket, env: id };
}

/** The leases of dead envs that had this socket. Addresses must match too, since cloned machines share a boot id. */
export function leasesOfPredecessors(view: View, { address, binding }: Whereabouts): string[] {
  if (!address || !binding) return [];
  return [...view.folder(folders.members).values()].flatMap((record) => {
    if (!record.member || !isSameAddress(address, record.member.address)) return [];
    const { socket, env, lease } = JSON.parse(record.value);
    return socket === binding.socket && env !== binding.env && typeof lease === "string" ? [lease] : [];
  });
}
