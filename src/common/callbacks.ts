import { types } from "node:util";
import { messageOf } from "./errors.js";

/** Calls the user's code, and keeps what it throws or rejects with from ending the process. */
export function contain(callback: () => unknown, failed: (thrown: unknown) => void = () => {}): void {
  new Promise((resolve) => resolve(callback())).catch(failed);
}

/** Wraps a user's function that takes a callback last, so that what it throws goes to that callback. */
export function failingByCallback<Fn extends (...args: never[]) => void>(option: string, fn: Fn): Fn {
  return function (this: unknown, ...args: never[]): void {
    const done = args.at(-1) as unknown as (error: Error) => void;
    contain(
      () => fn.apply(this, args),
      (cause) => done(new Error(`${option} threw: ${messageOf(cause)}`, { cause })),
    );
  } as Fn;
}

/** Wraps a user's function that must answer at once. A throw or a promise counts as a refusal. */
export function failingByResult<Args extends unknown[], Result>(
  option: string,
  fn: (...args: Args) => Result,
  refusal: (error: Error) => Result,
): (...args: Args) => Result {
  return function (this: unknown, ...args: Args): Result {
    try {
      const result = fn.apply(this, args);
      if (!types.isPromise(result)) return result;
      result.catch(() => {});
      return refusal(new Error(`${option} may not be async`));
    } catch (cause) {
      return refusal(new Error(`${option} threw: ${messageOf(cause)}`, { cause }));
    }
  };
}
