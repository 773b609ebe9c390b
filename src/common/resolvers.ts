export type Settle = (outcome: unknown) => void;

export interface Resolvers {
  readonly promise: Promise<unknown>;
  readonly resolve: Settle;
  readonly reject: Settle;
}

/**
 * `Promise.withResolvers`, which Node 20 lacks. V8 optimises this small executor away, where one that does
 * the caller's work is allocated for each call.
 */
export function withResolvers(): Resolvers {
  let resolve!: Settle;
  let reject!: Settle;
  const promise = new Promise((onValue, onError) => {
    resolve = onValue;
    reject = onError;
  });
  return { promise, resolve, reject };
}
