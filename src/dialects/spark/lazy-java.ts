import type { RpcErrorCode } from "../../common/errors.js";
import { onDemand } from "../../common/on-demand.js";
import type { JavaCodec } from "../../java/codec.js";

type JavaOptions = ConstructorParameters<typeof JavaCodec>[0];

const importCodec = onDemand(() => import("../../java/codec.js"));

/** An env's Java codec. It is a fifth of the code, which a client that only meets Node peers never loads. */
export class LazyJava {
  readonly #options: JavaOptions;
  #codec: JavaCodec | undefined;

  constructor(options: JavaOptions) {
    this.#options = options;
  }

  /** The codec, valid only after `load`. An env loads it before it listens, or on meeting a Spark-dialect peer. */
  get codec(): JavaCodec {
    return this.#codec as JavaCodec;
  }

  async load(failure: RpcErrorCode = "CONNECT_FAILED"): Promise<void> {
    const { JavaCodec } = await importCodec(failure);
    this.#codec ??= new JavaCodec(this.#options);
  }
}
