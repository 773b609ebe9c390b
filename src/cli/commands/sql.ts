import { postgresSql } from "../../postgres/schema.js";
import { print, printJson } from "../output.js";

export function sql({ schema, json }: { readonly schema?: string; readonly json?: boolean }): void {
  const text = postgresSql(schema);
  if (json) printJson({ sql: text });
  else print(text.trimEnd().split("\n"));
}
