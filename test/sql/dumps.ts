import { readdirSync } from "node:fs";
import { fileURLToPath } from "node:url";
import { expect, onTestFinished } from "vitest";
import { FORMAT } from "../../src/sql/format.js";
import { eventually } from "../cluster/support.js";
import { FAR, host, VALUE } from "./fixtures/contents.js";

const FIXTURES = new URL("fixtures/", import.meta.url);

export const formats = readdirSync(FIXTURES).filter((name) => name.startsWith("format-"));
export const currentFormat = `format-${FORMAT}`;
export const dumpOf = (format, store) => fileURLToPath(new URL(`${format}/${store}.sql`, FIXTURES));

/** Checks, as an application would, that a store into which a dump was loaded has all of it and can go on. */
export async function expectContents(store) {
  const { env, ref, repeat } = await host(store);
  onTestFinished(async () => void (await env.shutdown()));
  const { at } = VALUE;
  expect(await repeat()).toEqual({ position: 4, at });
  await eventually(async () => expect((await ref.ask({ type: "read" })).rung).toEqual(at));
  const { value, ...rest } = await ref.ask({ type: "read" });
  expect({ ...value, error: 0 }).toStrictEqual({ ...VALUE, error: 0 });
  expect(value.error).toBeInstanceOf(Error);
  expect(value.error).toMatchObject({ name: "RangeError", message: "Too low", code: 7 });
  expect(Object.keys(value.plain)).toEqual(["z", "a"]);
  expect(rest).toEqual({
    map: ["\0", "B", "a"].map((key) => [key, { key, at }]),
    log: [3, 4].map((position) => ({ position, value: BigInt(position) })),
    far: FAR,
    rung: at,
  });
  expect((await ref.ask({ type: "append", entry: 5n })).position).toBe(5);
}
