import type * as Codecs from "../children/codec.js";
import { ratioOf } from "../harness/figures.js";
import { atLeast, type Measure, type Workload } from "../harness/run.js";

/** With no I/O, a short run is enough. */
const SHARE_OF_SECONDS = 1 / 3;

function workload(name: Codecs.ValueName, title: string): Workload {
  return {
    name,
    title: `encode and decode ${title}`,
    measure(run) {
      const entrant = (codec: Codecs.CodecName) => async (): Promise<Measure> => {
        const child = run.child<typeof Codecs>("codec", `${codec} codec ${name}`);
        await child.call("prepare", codec, name);
        return (seconds) => child.call("measure", seconds * SHARE_OF_SECONDS);
      };
      return run.compare({
        flintwire: entrant("flintwire"),
        msgpackr: entrant("msgpackr"),
        "msgpackr-guarded": entrant("msgpackr-guarded"),
      });
    },
    targets: (rows) => [
      atLeast(1, "time of guarded msgpackr / ours", ratioOf(rows, "msgpackr-guarded", "flintwire")),
    ],
  };
}

export const codec: Workload[] = [
  workload("string", "a 64-byte string"),
  workload("object", "a 7-field object"),
  workload("list", "an array of 100 such objects"),
];
