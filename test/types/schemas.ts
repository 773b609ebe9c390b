import { defineEndpoint, implementEndpoint, validated } from "flintwire";
import { z } from "zod";
import type { Worker } from "./interfaces.js";
import { env, is } from "./support.js";

const NewUser = z.object({
  name: z.string(),
  age: z.string().transform(Number),
  role: z.string().default("user"),
  home: z.string().transform((text) => new URL(text)),
});

const users = env.setupEndpoint(
  "users",
  defineEndpoint({
    receiveAndReply: {
      // The handler gets what the schema puts out, and a caller sends what it takes in.
      create: validated(NewUser, ({ age, role, home }, { sender }) => {
        is<number>()(age);
        is<string>()(role);
        return sender.id + home.hostname;
      }),
    },
  }),
);
is<string>()(await users.ask({ type: "create", name: "a", age: "3", home: "file:///" }));
// @ts-expect-error The schema's output is not its input.
users.ask({ type: "create", name: "a", age: 3, home: "file:///" });
// @ts-expect-error A missing field that has no default.
users.ask({ type: "create", age: "3", home: "file:///" });

implementEndpoint<Worker>({
  receiveAndReply: { run: validated(z.object({ job: z.number() }), (_, { self }) => self.name) },
});
implementEndpoint<Worker>({
  // @ts-expect-error A schema that disagrees with the interface.
  receiveAndReply: { run: validated(z.object({ job: z.string() }), () => "") },
});
