import { MasterClient } from "../../spark/master.js";
import { type Conf, loadConf, type MasterFlags, masterUrlOf } from "../conf.js";
import { envOptions } from "../connect.js";

/** Runs `use` with a client of the live Master, and closes that afterwards. */
export async function withMaster<T>(
  flags: MasterFlags,
  signal: AbortSignal,
  use: (master: MasterClient) => Promise<T>,
  loaded?: Conf,
): Promise<T> {
  const conf = loaded ?? (await loadConf(flags));
  const master = await MasterClient.connect(masterUrlOf(flags, conf), { ...envOptions(flags, conf), signal });
  try {
    return await use(master);
  } finally {
    await master.close();
  }
}
