export { Downloads, type FileChannel, type OpenChannelOptions } from "./downloads.js";
export { type FileServer, ServedFiles } from "./served-files.js";
