import type { JavaCodec } from "../../java/codec.js";
import type { Settings } from "../options.js";

/** An env's Java codec. It is a fifth of the code, which a client that only meets Node peers never loads. */
export class LazyJava {
  readonly #settings: Settings;
  #codec: JavaCodec | undefined;

  constructor(settings: Settings) {
    this.#settings = settings;
  }

  /** Only after `load`: an env loads it before it listens, and when a dial is answered in the Spark dialect. */
  get codec(): JavaCodec {
    return this.#codec as JavaCodec;
  }

  async load(): Promise<void> {
    const { JavaCodec } = await import("../../java/codec.js");
    const { classes, maxDepth, maxValues } = this.#settings;
    this.#codec ??= new JavaCodec({ classes, maxDepth, maxValues });
  }
}
