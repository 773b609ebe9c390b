import { connect } from "node:net";
import { expect, test } from "vitest";
import { createEnv, mockServer, uriOf } from "../support/envs.js";

// Faults that the chaos run came upon, each made to happen every time.

const REQUEST = 3;

/** Calls `onFrame` with each whole frame that the socket reads. */
function readFrames(socket, onFrame) {
  let rest = Buffer.alloc(0);
  socket.on("data", (chunk) => {
    rest = Buffer.concat([rest, chunk]);
    while (rest.length >= 8 && rest.length >= rest.readUInt32BE(4)) {
      const frame = rest.subarray(0, rest.readUInt32BE(4));
      rest = rest.subarray(frame.length);
      onFrame(frame);
    }
  });
}

test("a liveness probe that arrives during a slow Spark-dialect handshake does not break it", async () => {
  const server = await createEnv({ port: 0, dialect: "spark", livenessTimeoutMs: 4000 });
  server.setupEndpoint("it", { receiveAndReply: (message) => message });
  const proxy = await mockServer((near) => {
    const far = connect({ host: "127.0.0.1", port: server.address.port }).on("error", () => {});
    near.pipe(far);
    // The answer to the hello is held until the server's probe can follow right behind it.
    let held = [];
    readFrames(far, (frame) => {
      if (!held) return near.write(frame);
      held.push(frame);
      if (frame[8] !== REQUEST) return;
      near.write(Buffer.concat(held));
      held = undefined;
    });
  });

  const client = await createEnv();
  expect(await client.endpointRef(uriOf("it", proxy)).ask("hi")).toBe("hi");
});
