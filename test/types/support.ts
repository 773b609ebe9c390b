import type { RpcAddress, RpcEnv } from "flintwire";

// The files here are compiled and never run. Each mistake in them is one that the compiler must refuse.

type Same<A, B> = (<X>() => X extends A ? 1 : 2) extends <X>() => X extends B ? 1 : 2 ? true : false;

/** `is<T>()(value)` compiles only if the type of the value is exactly T. */
export declare function is<Expected>(): <Actual>(
  value: Actual,
  ...mismatch: Same<Actual, Expected> extends true ? [] : [never]
) => void;

export declare const env: RpcEnv<RpcAddress>;
export declare const uri: string;

// @ts-expect-error It tells a narrower type apart.
is<unknown>()("text");
// @ts-expect-error It is not fooled by any.
is<number>()(JSON.parse("1"));
