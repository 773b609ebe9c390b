import fc from "fast-check";
import { expect, test } from "vitest";
import { RpcError } from "../../src/common/errors.js";
import { KeyLife } from "../../src/dispatch/key-life.js";

/** A key with no I/O. Messages are numbered as they arrive, and `did` lists what the life has had done. */
function scripted() {
  const key = {
    did: [],
    waiting: [],
    accepted: [],
    settled: [],
    right: "owned",
    hasRoom: true,
    running: 0,
    hasDeadline: false,
    arrived: 0,
  };
  const settle = (how, messages) => {
    key.settled.push(...messages);
    if (messages.length > 0) key.did.push(`${how} ${messages}`);
  };
  const life = new KeyLife({
    get hasWaiting() {
      return key.waiting.length > 0;
    },
    claim: () => ({ owned: true, foreign: new RpcError("NOT_OWNER", "") })[key.right],
    start() {
      if (!key.hasRoom) return new RpcError("OVERLOADED", "");
      expect(++key.running).toBe(1);
      key.accepted = key.waiting.splice(0);
      key.did.push(`start ${key.accepted}`.trim());
    },
    refuseWaiting: ({ code }) => settle(code, key.waiting.splice(0)),
    beginStop: () => key.did.push("stop"),
    takeBack: () => key.waiting.unshift(...key.accepted.splice(0)),
    failAccepted: ({ code }) => settle(code, key.accepted.splice(0)),
    abandon: () => key.running-- && key.did.push("abandon"),
    overran: (step) => key.did.push(`late ${step}`) && new RpcError("START_FAILED", ""),
    setDeadline: () => (key.hasDeadline = true),
    clearDeadline: () => (key.hasDeadline = false),
    forget: () => key.did.push("forget"),
  });
  const decide = (right) => () => {
    key.right = right;
    life.review();
  };
  const events = {
    message() {
      (life.accepts ? key.accepted : key.waiting).push(++key.arrived);
      life.review();
    },
    create: () => life.entered("create"),
    onStart: () => life.entered("onStart"),
    started: () => life.started(),
    threw: () => life.startFailed(new RpcError("START_FAILED", "")),
    handle() {
      life.entered("handler");
      settle("handled", key.accepted.splice(0, 1));
    },
    stop: () => life.stop(),
    discard: () => life.discard(),
    restart: () => life.discard(true),
    onStop: () => life.entered("onStop"),
    ended: () => key.running-- && life.ended(),
    timeout: () => key.hasDeadline && life.timedOut(),
    owned: decide("owned"),
    foreign: decide("foreign"),
    undecided: decide("undecided"),
    full: () => (key.hasRoom = false),
  };
  return { key, life, events };
}

const SERVING = "message create onStart started handle";

test.each([
  ["a first message starts it", SERVING, "start 1; handled 1", "serving"],
  ["an idle key is forgotten", `${SERVING} stop onStop ended`, "stop; forget", "absent"],
  [
    "a stop handles what was accepted, and later messages wait for the end",
    `${SERVING} message stop message message handle onStop ended`,
    "stop; handled 2; start 3,4",
    "starting",
  ],
  [
    "a stop in a start lets the start finish",
    "message create stop onStart started handle",
    "stop; handled 1",
    "stopping",
  ],
  ["a key of another host takes no room", "full foreign message", "NOT_OWNER 1; forget", "absent"],
  ["a key with no room is refused", "full message", "OVERLOADED 1; forget", "absent"],
  ["messages wait out a claim", "undecided message message owned", "start 1,2", "starting"],
  [
    "a handoff handles what was accepted, and then refuses the rest together",
    `${SERVING} message undecided stop message message handle onStop ended foreign`,
    "stop; handled 2; NOT_OWNER 3,4; forget",
    "absent",
  ],
  [
    "a loss refuses accepted and waiting messages in order, without waiting for the end",
    `${SERVING} message undecided stop message discard foreign`,
    "stop; NOT_OWNER 2,3",
    "stopping",
  ],
  [
    "a discard passes the messages on in order",
    `${SERVING} message discard message ended`,
    "stop; start 2,3",
    "starting",
  ],
  ["a restart needs no message", `${SERVING} restart ended`, "stop; start", "starting"],
  ["a restart of a lost key starts nothing", `${SERVING} restart foreign ended`, "stop; forget", "absent"],
  [
    "a failed start fails its messages, and the next one tries again",
    "message message create threw message ended",
    "stop; START_FAILED 1,2; start 3",
    "starting",
  ],
  [
    "a late create fails",
    "message create timeout",
    "late create; stop; START_FAILED 1; abandon; forget",
    "absent",
  ],
  [
    "a late onStart fails only what was accepted",
    "message create onStart stop message timeout",
    "late onStart; START_FAILED 1; abandon; start 2",
    "starting",
  ],
  ["a handler has no deadline while its key serves", `${SERVING} timeout`, "start 1; handled 1", "serving"],
  [
    "a stuck handler ends a stop",
    `${SERVING} message stop message timeout`,
    "late handler; abandon; start 2,3",
    "starting",
  ],
  [
    "a late onStop is abandoned",
    `${SERVING} stop onStop message timeout`,
    "late onStop; abandon; start 2",
    "starting",
  ],
])("%s", (_name, script, lastDeeds, state) => {
  const { key, life, events } = scripted();
  for (const event of script.split(" ")) events[event]();
  const expected = lastDeeds.split("; ");
  expect([key.did.slice(-expected.length), life.state]).toEqual([expected, state]);
});

test("under any events one endpoint runs at a time, a stop has a deadline, and no message is lost or handled out of order", () => {
  const names = [
    "message",
    "next",
    "threw",
    "stop",
    "discard",
    "restart",
    "timeout",
    "owned",
    "foreign",
    "undecided",
  ];
  const run = (script) => {
    const { key, life, events } = scripted();
    let steps = [];
    const play = (name) => {
      const starts = key.did.filter((deed) => deed.startsWith("start")).length;
      if (name === "threw" && steps[0] !== "started") return;
      if (name === "threw") steps = [];
      if (name !== "next") events[name]();
      else if (steps.length > 0) events[steps.shift()]();
      else if (key.accepted.length > 0) events.handle();
      else if (life.state === "stopping") events.ended();
      if (life.state === "absent") steps = [];
      if (key.did.filter((deed) => deed.startsWith("start")).length > starts)
        steps = ["create", "onStart", "started"];
      if (life.state === "stopping" && steps.length === 0) expect(key.hasDeadline).toBe(true);
    };
    for (const name of [...script, "owned", ...Array(script.length + 10).fill("next")]) play(name);
    const handled = key.did.filter((deed) => deed.startsWith("handled")).map((deed) => Number(deed.slice(8)));
    expect(handled).toEqual(handled.toSorted((a, b) => a - b));
    expect(key.settled.toSorted((a, b) => a - b)).toEqual(
      Array.from({ length: key.arrived }, (_, n) => n + 1),
    );
  };
  fc.assert(
    fc.property(
      fc.array(fc.constantFrom(...names, "message", "next", "next"), { maxLength: 60, size: "max" }),
      run,
    ),
    {
      numRuns: 300,
    },
  );
});
