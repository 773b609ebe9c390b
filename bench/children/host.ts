// The other end of harness/child.ts.
import { inspect } from "node:util";

const loading = import(process.argv[2] as string);

process.on("message", async ({ name, args }: { name: string; args: unknown[] }) => {
  try {
    process.send?.({ result: await (await loading)[name](...args) });
  } catch (error) {
    process.send?.({ failure: inspect(error) });
  }
});
process.on("disconnect", () => process.exit());
