import { RemoteError, RpcError } from "flintwire";
import { expect, test } from "vitest";
import { connectedPair, deferred, failureOf, recorder } from "../support/envs.js";

const guarded = (incoming, options = {}) => ({
  server: { interceptors: [incoming].flat().map((each) => ({ incoming: each })), ...options },
});

test.each(["auto", "spark"])(
  "an RpcError before next() is a refusal, in dialect %s and locally",
  async (dialect) => {
    const deny = async () => {
      // An error from another call says nothing of this one's delivery.
      throw new RpcError("PERMISSION_DENIED", "No entry", { delivery: "unknown" });
    };
    const { ref, local } = await connectedPair({ receiveAndReply: () => 1 }, guarded(deny, { dialect }));
    for (const target of [ref, local]) {
      const error = await failureOf(target.ask(1));
      expect(error).toBeInstanceOf(RpcError);
      expect(error).toMatchObject({
        code: "PERMISSION_DENIED",
        message: 'No entry (ask to "it")',
        delivery: "not-handled",
      });
    }
  },
);

test("a refused send is its sender's dead letter", async () => {
  const letters = recorder();
  const shed = () => Promise.reject(new RpcError("OVERLOADED", "Shedding load"));
  const { ref } = await connectedPair(
    { receive() {} },
    { ...guarded(shed), client: { onDeadLetter: letters.push } },
  );
  ref.send("note");
  expect(await letters.reach(1)).toMatchObject([
    { message: "note", error: { code: "OVERLOADED", delivery: "not-handled" } },
  ]);
});

test("once the handler has begun, an RpcError is the handler's error", async () => {
  const late = (_, next) => next().then(() => Promise.reject(new RpcError("OVERLOADED", "Too late")));
  const { ref } = await connectedPair({ receiveAndReply: () => 1 }, guarded(late));
  const error = await failureOf(ref.ask(1));
  expect(error).toBeInstanceOf(RemoteError);
  expect(error.delivery).toBe("handled");
});

test("a refused call never runs, even if an inner interceptor goes on", async () => {
  const [resume, inner] = [deferred(), deferred()];
  let runs = 0;
  const impatient = (_, next) => {
    inner.resolve(failureOf(next()));
    throw new RpcError("OVERLOADED", "No time");
  };
  const slow = (_, next) => resume.promise.then(next);
  const { ref } = await connectedPair({ receiveAndReply: () => ++runs }, guarded([impatient, slow]));
  expect((await failureOf(ref.ask(1))).delivery).toBe("not-handled");
  resume.resolve();
  await inner.promise;
  expect(runs).toBe(0);
});
