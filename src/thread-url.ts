/** The entry of an endpoint's thread. It lies beside this module, in the sources and in the bundle alike. */
export function threadEntryUrl(): URL {
  return new URL("./thread-main.js", import.meta.url);
}
