import { DELIVERIES, Event, readJournal } from "./journal.js";
import { ENDPOINTS, Link, ROLES, speakNative } from "./plan.js";

const Fact = { asked: 1, sent: 2, settled: 4, deadLetter: 8, mustHaveRun: 16, cannotHaveRun: 32 };
const CLAIMS = { "not-handled": Fact.cannotHaveRun, unknown: 0, handled: Fact.mustHaveRun };
const EXAMPLES = 3;

/** What is known of one life's messages, by number. */
class Ledger {
  facts = new Uint8Array(0);
  destinations = new Uint8Array(0);
  /** Lives count from 1, so 0 is nobody. */
  handledBy = new Uint16Array(0);

  makeRoom(number) {
    if (number < this.facts.length) return;
    for (const [name, old] of Object.entries(this)) {
      this[name] = new old.constructor(2 * number + 1024);
      this[name].set(old);
    }
  }
}

/** Compares what senders were told with what handlers did. `lives` are in order of birth. */
export function audit(lives) {
  const ledgers = new Map(lives.map(({ life }) => [life, new Ledger()]));
  const counts = Object.values(Event).fill(0);
  const deliveries = DELIVERIES.map(() => 0);
  const found = new Map();
  const flag = (problem, life, number) => {
    const entry = found.get(problem) ?? found.set(problem, { count: 0, examples: [] }).get(problem);
    if (entry.count++ < EXAMPLES) entry.examples.push(`${life}:${number}`);
  };

  const latestByRole = ROLES.map(() => new Map());
  for (const writer of lives) {
    const latest = latestByRole[writer.role];
    readJournal(writer.journalPath, (event, life, number, detail, link) => {
      const ledger = ledgers.get(life);
      ledger.makeRoom(number);
      const { facts, destinations, handledBy } = ledger;
      counts[event]++;
      if (event === Event.asked || event === Event.sent) {
        facts[number] |= event === Event.asked ? Fact.asked : Fact.sent;
        destinations[number] = detail;
      } else if (event === Event.handled) {
        if (handledBy[number]) flag("handled twice", life, number);
        handledBy[number] = writer.life;
        const lane = (link * 2 ** 16 + life) * ENDPOINTS.length + detail;
        if (link !== Link.unknown && latest.get(lane) > number) flag("handled out of order", life, number);
        latest.set(lane, number);
      } else if (event === Event.replied || event === Event.rejected) {
        if (facts[number] & Fact.settled) flag("settled twice", life, number);
        facts[number] |= Fact.settled | (event === Event.replied ? Fact.mustHaveRun : 0);
      }
      if (event === Event.rejected || event === Event.deadLetter) {
        facts[number] |= CLAIMS[DELIVERIES[detail]] | (event === Event.deadLetter ? Fact.deadLetter : 0);
        deliveries[detail]++;
      }
    });
  }

  for (const sender of lives) {
    const ledger = ledgers.get(sender.life);
    const flagOwn = (problem, number) => flag(problem, sender.life, number);
    checkOutcomes(sender, ledger, flagOwn);
    if (!sender.wasKilled) checkSends(sender, ledger, lives, flagOwn);
  }
  return {
    problems: [...found].map(([problem, { count, examples }]) => `${count} ${problem}, such as ${examples}`),
    events: Object.fromEntries(Object.entries(Event).map(([name, event]) => [name, counts[event]])),
    deliveries: Object.fromEntries(DELIVERIES.map((name, index) => [name, deliveries[index]])),
  };
}

function checkOutcomes(sender, { facts, handledBy }, flag) {
  for (let number = 0; number < facts.length; number++) {
    const known = facts[number];
    const ran = handledBy[number] !== 0;
    if (known & Fact.cannotHaveRun && ran) flag("handled, though reported as not handled", number);
    if (known & Fact.mustHaveRun && !ran) flag("not handled, though reported as handled", number);
    if (known & Fact.asked && !(known & Fact.settled) && !sender.wasKilled) flag("never settled", number);
  }
}

/**
 * A native send is handled or is a dead letter, unless it died in a killed process's inbox. Inboxes keep
 * order, so that takes a kill between the handled messages on either side of it.
 */
function checkSends(sender, { facts, destinations, handledBy }, lives, flag) {
  const lanes = Array.from({ length: ROLES.length * ENDPOINTS.length }, (_, destination) => ({
    role: Math.floor(destination / ENDPOINTS.length),
    lastHandler: 0,
    missing: [],
  }));
  const closeGap = (lane, nextHandler) => {
    const mayHaveTakenThem = ({ role, life, wasKilled }) =>
      wasKilled && role === lane.role && life >= lane.lastHandler && life < nextHandler;
    if (lane.missing.length > 0) {
      const missing = lane.missing.splice(0);
      if (!lives.some(mayHaveTakenThem))
        for (const each of missing) flag("vanished without a dead letter", each);
    }
    lane.lastHandler = nextHandler;
  };
  for (let number = 0; number < facts.length; number++) {
    const lane = lanes[destinations[number]];
    const isUnreportedSend = (facts[number] & (Fact.sent | Fact.deadLetter)) === Fact.sent;
    if (handledBy[number]) closeGap(lane, handledBy[number]);
    else if (isUnreportedSend && speakNative(sender.role, lane.role)) lane.missing.push(number);
  }
  for (const lane of lanes) closeGap(lane, Infinity);
}
