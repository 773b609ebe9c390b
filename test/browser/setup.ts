import { cachedTool } from "../../scripts/cached-tool.js";
import { findChromium } from "./chromium.js";

/** Installs what is missing once, before any test's clock runs. */
export function setup() {
  findChromium();
  cachedTool("debian", "nginx", "debian");
}
