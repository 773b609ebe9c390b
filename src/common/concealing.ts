/** Makes options print, by `console.log` or as JSON, without their secrets. */
export function concealing<T extends object>(options: T): T {
  const hidden = ["secret", "passphrase", "key", "pfx"];
  const value = (): object =>
    Object.fromEntries(
      Object.entries(options).map(([name, it]) => [name, hidden.includes(name) ? "[hidden]" : it]),
    );
  return Object.defineProperties(options, {
    [Symbol.for("nodejs.util.inspect.custom")]: { value },
    toJSON: { value },
  });
}
