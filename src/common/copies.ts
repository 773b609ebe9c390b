// A process may hold several copies of this package: an application's and a library's, or a bundle's and its
// thread's. What one copy makes, the others must recognise. The names given here are part of that contract.

/** Has `instanceof Class` hold for every copy's instances. Its subclasses keep the usual rule. */
export function recogniseAcrossCopies(Class: { readonly prototype: object }, name: string): void {
  const brand = Symbol.for(`flintwire.${name}`);
  function hasInstance(this: unknown, value: unknown): boolean {
    if (this !== Class) return Function.prototype[Symbol.hasInstance].call(this, value);
    return typeof value === "object" && value !== null && brand in value;
  }
  Object.defineProperty(Class.prototype, brand, { value: true });
  // The name is set because it travels with an error, and a minifier would change it.
  Object.defineProperties(Class, { name: { value: name }, [Symbol.hasInstance]: { value: hasInstance } });
}

/** Returns the `value` of whichever copy of the package came first, so that all copies share one object. */
export function sharedByCopies<T>(name: string, value: T): T {
  const key = Symbol.for(`flintwire.${name}`);
  if (!(key in globalThis)) Object.defineProperty(globalThis, key, { value });
  return Reflect.get(globalThis, key);
}
