import { parseAddress, type RpcAddress } from "../common/address.js";
import { RpcError } from "../common/errors.js";
import { quote } from "../common/text.js";

const SCHEME = "spark://";
const WITHOUT_A_MASTER: readonly (readonly [RegExp, string])[] = [
  [/^yarn/, "YARN"],
  [/^k8s:/, "Kubernetes"],
  [/^mesos:/, "Mesos"],
  [/^local(-cluster)?(\[|$)/, "local mode"],
];

/** The addresses in `spark://a:7077,b:7077`. */
export function parseMasterUrl(url: string): RpcAddress[] {
  const invalid = (problem: string): RpcError =>
    new RpcError(
      "INVALID_URI",
      `Invalid Master URL ${quote(String(url))}: ${problem}. Use spark://host:port`,
    );
  if (typeof url !== "string" || !url.startsWith(SCHEME)) {
    const manager = WITHOUT_A_MASTER.find(([pattern]) => pattern.test(String(url)))?.[1];
    throw invalid(manager ? `${manager} has no Master to talk to` : `it must start with ${SCHEME}`);
  }
  return url
    .slice(SCHEME.length)
    .split(",")
    .map((part) => {
      const address = parseAddress(part);
      if (!address) throw invalid(`${quote(part)} is not a host and a port`);
      return address;
    });
}
