import { existsSync, readdirSync } from "node:fs";
import { delimiter, join } from "node:path";
import { chromium } from "playwright-core";
import { cachedTool } from "../../scripts/cached-tool.js";

/** The Chromium that FLINTWIRE_CHROMIUM names, else the one on the PATH, else Debian's, unpacked into the cache. */
export function findChromium() {
  const onPath = process.env.PATH.split(delimiter).map((folder) => join(folder, "chromium"));
  const executablePath = process.env.FLINTWIRE_CHROMIUM || onPath.find(existsSync);
  if (executablePath) return { executablePath };
  // Debian's start script looks for the browser under /usr, so the browser itself is started.
  const lib = join(cachedTool("debian", "chromium", "debian"), "../../usr/lib");
  const folders = readdirSync(lib).filter((name) => name.endsWith("-linux-gnu"));
  const libraries = folders.flatMap((name) => [join(lib, name), join(lib, name, "pulseaudio")]);
  return {
    executablePath: join(lib, "chromium/chromium"),
    env: { ...process.env, LD_LIBRARY_PATH: libraries.join(delimiter) },
  };
}

/** A browser that can reach nothing but loopback. */
export function launchChromium() {
  const args = [
    "--disable-gpu",
    "--disable-quic",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
  ];
  return chromium.launch({ ...findChromium(), args });
}
