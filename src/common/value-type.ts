import { checkOption, checkOptions, hasMethod, rules } from "./options.js";

/** How the instances of one class travel. See `valueType`. */
export interface ValueType<T = unknown, Encoded = unknown> {
  /** What the receiver finds its own type by. */
  readonly name: string;
  /** Whether a value is of this type. It is called for class instances, but not for plain objects and arrays. */
  is(value: object): boolean;
  /** Turns an instance into any value that can travel. */
  encode(value: T): Encoded;
  /** Rebuilds an instance from what a peer sent. If this throws, the message fails with UNDECODABLE. */
  decode(encoded: Encoded): T;
}

/**
 * The classes that the compiler should take to arrive whole. Add each one that has a `valueType`.
 *
 * @example
 * declare module "flintwire" {
 *   interface ValueTypes { Money: Money }
 * }
 */
// biome-ignore lint/suspicious/noEmptyInterface: programs add to it
export interface ValueTypes {}

const PARTS = ["is", "encode", "decode"];

/**
 * Lets a class travel whole between Node processes. List the result in the `types` option of both envs.
 *
 * @throws INVALID_OPTION if the name or one of the three functions is missing.
 * @example
 * const money = valueType("Money", {
 *   is: (value) => value instanceof Money,
 *   encode: (money) => money.cents,
 *   decode: (cents) => new Money(cents),
 * });
 */
export function valueType<T extends object, Encoded>(
  name: string,
  definition: {
    is: ((value: object) => value is T) | ((value: object) => boolean);
    encode: (value: T) => Encoded;
    decode: (encoded: Encoded) => T;
  },
): ValueType<T, Encoded> {
  checkOption("name of valueType()", name, rules.string);
  checkOptions("valueType", definition, Object.fromEntries(PARTS.map((part) => [part, rules.function])));
  for (const part of PARTS) checkOption(`option ${part}`, Reflect.get(definition, part), rules.function);
  return Object.freeze({ name, ...definition });
}

/** @internal */
export const valueTypesRule = rules.rule(
  "an array of what valueType() gives, each with a name of its own",
  (types) =>
    Array.isArray(types) &&
    types.every((type) => PARTS.every((part) => hasMethod(type, part)) && typeof type.name === "string") &&
    new Set(types.map(({ name }) => name)).size === types.length,
);
