export type { StreamLimits, StreamLink, StreamOrigin } from "./link.js";
export { StreamMux } from "./mux.js";
export { guardStream, isStream, releaseStream } from "./sources.js";
