export type { StreamLimits, StreamLink, StreamOrigin } from "./link.js";
export { StreamMux } from "./mux.js";
export { guardStream, isStream, releaseIfUnread, releaseStream } from "./sources.js";
