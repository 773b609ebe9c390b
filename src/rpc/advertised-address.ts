import { canonicalHost, type RpcAddress, toAddress } from "../common/address.js";
import { RpcError } from "../common/errors.js";
import { quote } from "../common/text.js";
import type { Events } from "./events.js";
import type { Settings } from "./options.js";

const EVERY_INTERFACE = ["0.0.0.0", "::"];

/** The address that peers are told to dial. */
export function advertisedAddress(settings: Settings, bound: RpcAddress, events: Events): RpcAddress {
  const listening = canonicalHost(settings.host ?? bound.host) ?? bound.host;
  const host =
    settings.advertisedHost ??
    (EVERY_INTERFACE.includes(listening) ? process.getBuiltinModule("node:os").hostname() : listening);
  const address = toAddress(host, settings.advertisedPort ?? bound.port);
  if (!address || EVERY_INTERFACE.includes(address.host)) {
    const text = `Cannot advertise ${quote(host)}: set advertisedHost to a host that peers can dial`;
    throw new RpcError("INVALID_OPTION", text);
  }
  if (host.includes("_")) {
    events.warning(`The advertised host ${quote(host)} has an underscore, so JVM peers may refuse it`);
  }
  return address;
}
