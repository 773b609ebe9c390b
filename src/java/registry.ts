import { RpcError } from "../common/errors.js";
import { checkOption, rules } from "../common/options.js";
import { quote } from "../common/text.js";
import { type ClassType, checkType, type FieldType, partsOf } from "./field-type.js";
import type { CaseClass } from "./schema.js";

/** The declared classes, with those that their fields hold. */
export class ClassRegistry {
  readonly byType = new Map<string, ClassType>();
  readonly byClassName = new Map<string, ClassType>();

  constructor(classes: readonly CaseClass[]) {
    checkOption("option classes", classes, rules.array);
    const listed = new Set<ClassType>();
    for (const [index, entry] of (classes as readonly unknown[]).entries()) {
      const what = `option classes[${index}]`;
      checkType(what, entry);
      if (entry.kind !== "class") throw new RpcError("INVALID_OPTION", `Invalid ${what}: use caseClass`);
      if (listed.has(entry)) throw duplicate("type", entry.type);
      listed.add(entry);
      this.#add(entry);
    }
  }

  #add(type: FieldType): void {
    if (type.kind === "class") {
      if (this.byType.get(type.type) === type) return;
      if (this.byType.has(type.type)) throw duplicate("type", type.type);
      if (this.byClassName.has(type.className)) throw duplicate("className", type.className);
      this.byType.set(type.type, type);
      this.byClassName.set(type.className, type);
    }
    for (const part of partsOf(type)) this.#add(part);
  }
}

function duplicate(what: string, name: string): RpcError {
  return new RpcError(
    "INVALID_OPTION",
    `Invalid option classes: the ${what} ${quote(name)} is declared twice`,
  );
}
