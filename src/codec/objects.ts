export type Fields = Record<string, unknown>;

const HIGHEST_INDEX = 2 ** 32 - 2;

/** Sets an own field, even one named `__proto__`. */
export function setField(object: Fields, key: string, value: unknown): void {
  if (key !== "__proto__") object[key] = value;
  else Object.defineProperty(object, key, { value, enumerable: true, writable: true, configurable: true });
}

export function startsWithDigit(key: string): boolean {
  const char = key.charCodeAt(0);
  return char >= 0x30 && char <= 0x39;
}

/**
 * V8 gives `{ 1000: 0 }` a flat store of 12 KB, which a peer could order with 7 bytes.
 * An object that has once held a huge index keeps its numeric keys in a hash table instead.
 */
export function keepSparse(object: object): void {
  (object as Fields)[HIGHEST_INDEX] = 0;
  delete (object as Fields)[HIGHEST_INDEX];
}
