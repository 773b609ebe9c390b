import { closeSync, openSync } from "node:fs";
import { ifPossible, messageOf, RpcError, type RpcErrorCode } from "./errors.js";

/**
 * Wraps an `import()` of code that many programs never need. The result rejects with `code` while no file
 * descriptor is free, and can be called again. Node remembers a failed import for good, so none may fail.
 */
export function onDemand<Module>(load: () => Promise<Module>): (code: RpcErrorCode) => Promise<Module> {
  let loading: Promise<Module> | undefined;
  return async (code) => {
    if (loading) return loading;
    try {
      closeSync(openSync(process.getBuiltinModule("node:os").devNull, "r"));
    } catch (cause) {
      throw new RpcError(code, `flintwire cannot load more of its code: ${messageOf(cause)}`, { cause });
    }
    requireAhead(load);
    loading = load();
    return loading;
  };
}

/**
 * `import()` opens its files in later turns, when a socket may have taken the free descriptor. `require`
 * opens them at once, and leaves them in the same cache. The `import()` stays for bundlers to follow, and
 * only its text has the file's name as the build wrote it.
 */
function requireAhead(load: () => unknown): void {
  const file = /\bimport\("(.+?)"\)/.exec(String(load))?.[1];
  if (file) ifPossible(() => process.getBuiltinModule("node:module").createRequire(import.meta.url)(file));
}
