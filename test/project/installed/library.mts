// Each of these types is inferred, so a library's declarations must be able to name its parts.
import { caseClass, defineEndpoint, detached, implementEndpoint, jvm, RpcEnv } from "flintwire";

export function store<T>() {
  return defineEndpoint({ receiveAndReply: { set: ({ value }: { value: T }) => value } });
}

export function implement<P>(implementation: Parameters<typeof implementEndpoint<P>>[0]) {
  return implementEndpoint<P>(implementation);
}

export const env = await RpcEnv.create({ port: 0 });
export const lookUp = <P,>(uri: string) => env.setupEndpointRef<P>(uri);
export const later = defineEndpoint({ receiveAndReply: { one: () => detached(Promise.resolve(1)) } });
export const { ask } = env.setupEndpoint("later", later);
export const scala = env.stats().peers[0]?.scala;
export const Point = caseClass("Point", { className: "Point", uid: 1n, fields: { x: jvm.int } });
