const { execFile } = require("node:child_process");
const { pathToFileURL } = require("node:url");
const { promisify } = require("node:util");

/** Asks an isolated endpoint, then pings it with the installed command. */
module.exports = async function exercise(RpcEnv) {
  const env = await RpcEnv.create({ port: 0 });
  const ref = env.setupIsolatedEndpoint("doubler", pathToFileURL("doubler.mjs"));
  console.log(await ref.ask(21));
  const { stdout } = await promisify(execFile)("node_modules/.bin/flintwire", ["ping", ref.uri, "--json"]);
  console.log(stdout);
  await env.shutdown();
};
