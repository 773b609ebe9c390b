import { createReadStream, createWriteStream } from "node:fs";
import { basename, join } from "node:path";
import { createInterface } from "node:readline";
import { pipeline } from "node:stream/promises";
import { defineEndpoint, type RpcEnv } from "flintwire";

export interface Match {
  readonly lineNumber: number;
  readonly line: string;
}

/** Keeps logs in `folder`: takes them as streams, searches them, and serves them as files. */
export function archive(env: RpcEnv, folder: string) {
  const folderUri = env.fileServer.addDirectory("/logs", folder);
  const pathOf = (name: string): string => join(folder, basename(name));

  return defineEndpoint({
    // An upload keeps its handler busy, so let a few run at once.
    concurrency: 4,
    receiveAndReply: {
      async store({ name, content }: { name: string; content: AsyncIterable<string> }): Promise<string> {
        await pipeline(content, createWriteStream(pathOf(name)));
        return `${folderUri}/${encodeURIComponent(basename(name))}`;
      },

      async *search({ name, text }: { name: string; text: string }): AsyncIterable<Match> {
        const input = createReadStream(pathOf(name));
        try {
          let lineNumber = 0;
          for await (const line of createInterface({ input })) {
            lineNumber++;
            if (line.includes(text)) yield { lineNumber, line };
          }
        } finally {
          // Also runs when the caller leaves its loop.
          input.destroy();
        }
      },
    },
  });
}

export type Archive = ReturnType<typeof archive>;
