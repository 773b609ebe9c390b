export interface Origin {
  /** A flag, a variable or a quoted path. */
  readonly source: string;
  /** Whether the source stands for the setting, so that its user never wrote the setting's key. */
  readonly isFlag?: boolean;
  readonly isFile?: boolean;
}

/** This run's settings and where each came from, so that an error can say what to change. */
export const settingsInForce: Map<string, Origin & { readonly value: string }> = new Map();

/** Adds `settings` to `conf`, over any that it has. */
export function addSettings(
  conf: Record<string, string>,
  settings: Readonly<Record<string, string>>,
  origin: Origin,
): void {
  for (const [key, value] of Object.entries(settings)) {
    conf[key] = value;
    settingsInForce.set(key, { ...origin, value });
  }
}
