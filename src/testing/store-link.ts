import type { ClusterStore } from "../cluster/store.js";
import type { Machine } from "./machine.js";

/**
 * A store as one machine reaches it. While the machine is frozen or dead every method fails, and a watch is held.
 * A call that was under way may take effect and still fail, as when a server's answer is lost.
 */
export function linkTo<Store extends object>(store: Store, machine: Machine): Store {
  async function* watch(prefix: string, signal: AbortSignal): ReturnType<ClusterStore["watch"]> {
    await machine.whenConnected();
    for await (const changes of (store as ClusterStore).watch(prefix, signal)) {
      await machine.whenConnected();
      yield changes;
    }
  }

  function get(_target: object, name: string | symbol): unknown {
    const member: unknown = Reflect.get(store, name);
    if (name === "watch") return watch;
    // A store may keep some of its methods in an object of their own.
    if (typeof member === "object" && member !== null) return linkTo(member, machine);
    if (typeof member !== "function") return member;
    return async (...parameters: unknown[]) => {
      machine.checkConnected();
      const result: unknown = await member.apply(store, parameters);
      machine.checkConnected();
      return result;
    };
  }

  // The store itself is not the target, because a proxy may not replace the methods of a frozen object.
  return new Proxy(Object.create(store), { get });
}
