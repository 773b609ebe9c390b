import { Readable } from "node:stream";
import { defineEndpoint, implementEndpoint, type JavaObject, type Ref, type Remote } from "flintwire";
import type { Worker } from "./interfaces.js";
import { env, is } from "./support.js";

class Point {
  x = 3;
  length(): number {
    return this.x;
  }
}

interface Tree {
  readonly label?: string;
  children: Tree[];
}

declare function arriving<T>(): Remote<T>;

is<{ x: number }>()(arriving<Point>());
is<Map<string, { x: number }[]>>()(arriving<ReadonlyMap<string, Point[]>>());
is<Set<{ x: number }>>()(arriving<Set<Point>>());
is<[{ x: number }, bigint]>()(arriving<[Point, bigint]>());
is<{ x: number } | undefined>()(arriving<Point | undefined>());
is<AsyncIterable<{ x: number }>>()(arriving<AsyncGenerator<Point>>());
is<AsyncIterable<Uint8Array>>()(arriving<ReadableStream<Uint8Array>>());
is<{ at: Date; bytes: Buffer; error: Error }>()(arriving<{ at: Date; bytes: Buffer; error: Error }>());
is<Ref<Worker>>()(arriving<Ref<Worker>>());
is<JavaObject>()(arriving<JavaObject>());
is<unknown>()(arriving<unknown>());
is<readonly { x: number }[]>()(arriving<readonly Point[]>());

type Json = string | number | boolean | null | Json[] | { [key: string]: Json };
const documents = env.setupEndpoint(
  "documents",
  defineEndpoint({ receiveAndReply: { swap: ({ value }: { value: Json }): Json => value } }),
);
export const document: Json = await documents.ask({ type: "swap", value: [{ deep: [1, null] }] });
// @ts-expect-error A Date is not JSON.
documents.ask({ type: "swap", value: [{ deep: [new Date()] }] });
is<{ pending: never }>()(arriving<{ pending: Promise<number> }>());
arriving<Tree>() satisfies Tree;

const ref = env.setupEndpoint(
  "it",
  defineEndpoint({
    receiveAndReply: {
      origin: () => ({ point: new Point() }),
      move: ({ to }: { to: Remote<Point> }) => to.x,
      grow: ({ tree }: { tree: Tree }) => tree,
      file: () => Readable.from([]),
      async *tail({ from }: { from: number }, { signal }) {
        while (!signal.aborted) yield { line: from };
      },
      async sum({ numbers }: { numbers: AsyncIterable<number> }) {
        let total = 0;
        for await (const n of numbers) total += n;
        return total;
      },
    },
  }),
);

const { point } = await ref.ask({ type: "origin" });
is<number>()(point.x);
// @ts-expect-error Methods stay behind.
point.length();
ref.ask({ type: "move", to: new Point() });
(await ref.ask({ type: "grow", tree: { children: [] } })) satisfies Tree;

is<AsyncIterable<{ line: number }>>()(await ref.ask({ type: "tail", from: 0 }));
// @ts-expect-error A Readable arrives as an async iterable.
(await ref.ask({ type: "file" })).pipe;
declare const numbers: AsyncGenerator<number>;
declare const words: AsyncGenerator<string>;
ref.ask({ type: "sum", numbers });
ref.ask({ type: "sum", numbers: Readable.from([1]) });
// @ts-expect-error A stream of the wrong items.
ref.ask({ type: "sum", numbers: words });

// A handler cannot count on more than arrives.
const takesInstance = defineEndpoint({ receive: { move: (_: { path: Point[] }) => {} } });
const takesReadable = defineEndpoint({ receiveAndReply: { upload: (_: { body: Readable }) => {} } });
const takesCallback = defineEndpoint({ receive: (_: { done(): void }) => {} });
const promisesInstance = implementEndpoint<{ receive(message: Point): void }>({ receive() {} });
// @ts-expect-error
env.setupEndpoint("it", takesInstance);
// @ts-expect-error
env.setupEndpoint("it", takesReadable);
// @ts-expect-error
env.setupEndpoint("it", takesCallback);
// @ts-expect-error
env.setupEndpoint("it", promisesInstance);
