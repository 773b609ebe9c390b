import { caseClass, type Infer, jvm, RpcEnv } from "flintwire";
import { env, is, uri } from "./support.js";

is<unknown>()(await (await env.setupEndpointRef(uri)).ask("hi"));

const echo = await env.setupEndpointRef<{ receiveAndReply(message: string): string }>(uri);
is<string>()(await echo.ask("hi"));
// @ts-expect-error
echo.ask(1);

const Add = caseClass("Add", { className: "demo.Add", uid: 1n, fields: { a: jvm.int, b: jvm.long } });
const Sum = caseClass("Sum", {
  className: "demo.Sum",
  uid: 2n,
  fields: { value: jvm.long, note: jvm.option(jvm.string) },
});
const Stop = caseClass("Stop", { className: "demo.Stop$", uid: 3n });

interface Calculator {
  receiveAndReply: { Add(message: Infer<typeof Add>): Infer<typeof Sum> };
  receive: { Stop(message: Infer<typeof Stop>): void };
}

const client = await RpcEnv.create({ classes: [Add, Sum, Stop] });
const calculator = await client.setupEndpointRef<Calculator>(uri);
is<{ type: "Sum"; value: bigint; note: string | undefined }>()(
  await calculator.ask({ type: "Add", a: 1, b: 2n }),
);
calculator.send({ type: "Stop" });
// @ts-expect-error A Long is a bigint.
calculator.ask({ type: "Add", a: 1, b: 2 });
// @ts-expect-error No field can be named `type`.
caseClass("Event", { className: "demo.Event", uid: 1n, fields: { type: jvm.string } });
