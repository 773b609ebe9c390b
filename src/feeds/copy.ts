import { types } from "node:util";

/** Copies data at any depth. Unlike `structuredClone`, it keeps refs and instances of the user's classes as they are. */
export function copyOf<T>(value: T, copies: Map<object, unknown> = new Map()): T {
  if (typeof value !== "object" || value === null) return value;
  if (copies.has(value)) return copies.get(value) as T;
  if (Buffer.isBuffer(value)) return Buffer.from(value) as T;
  if (types.isTypedArray(value)) return value.slice() as T;
  if (types.isDate(value) || types.isArrayBuffer(value) || types.isDataView(value))
    return structuredClone(value);
  const copy = startCopy(value);
  if (!copy) return value;
  copies.set(value, copy);
  const part = (each: unknown): unknown => copyOf(each, copies);
  if (copy instanceof Map)
    for (const [key, each] of value as unknown as typeof copy) copy.set(part(key), part(each));
  else if (copy instanceof Set) for (const each of value as unknown as typeof copy) copy.add(part(each));
  else for (const key of Object.keys(copy)) Reflect.set(copy, key, part(Reflect.get(copy, key)));
  return copy as T;
}

/** An empty Map or Set, or a shallow copy of an array or a plain object. */
function startCopy(value: object): object | undefined {
  if (Array.isArray(value)) return value.slice();
  if (types.isMap(value)) return new Map();
  if (types.isSet(value)) return new Set();
  const prototype: object | null = Object.getPrototypeOf(value);
  return prototype === null || Object.getPrototypeOf(prototype) === null ? { ...value } : undefined;
}
