import { expect, it } from "vitest";
import { NetworkEvents } from "../../src/dispatch/network-events.js";
import { UserEndpoint } from "../../src/dispatch/user-endpoint.js";

it("peers that come and go cannot grow a stuck inbox without end, and are announced in pairs", () => {
  const hooks = [];
  const present = new Set();
  const events = NetworkEvents.for(
    { postTask: (hook) => hooks.push(hook) },
    new UserEndpoint("it", {
      onConnected: (peer) => present.add(peer),
      onDisconnected: (peer) => present.delete(peer) || present.add("never announced"),
    }),
  );
  for (let peer = 1; peer <= 200_000; peer++) {
    events.connected(peer);
    events.failed(peer);
    events.disconnected(peer);
  }
  expect(hooks).toHaveLength(100_001);

  for (const hook of hooks.splice(0)) hook();
  expect([...present]).toEqual([]);
  events.connected("later");
  expect(hooks).toHaveLength(1);
});
