import { randomUUID } from "node:crypto";

export interface Sale {
  /** The cluster's name. Each run has its own, so that an earlier run's rows in Postgres do not count. */
  readonly name: string;
  readonly sqliteFile: string;
  readonly lots: Record<string, { title: string; detail: string; closesAt: number }>;
}

/** The first lot closes after `seconds`, and the others later. */
export function newSale(sqliteFile: string, seconds: number): Sale {
  const closesAt = (times: number): number => Date.now() + times * seconds * 1000;
  return {
    name: `auction-${randomUUID()}`,
    sqliteFile,
    lots: {
      sextant: { title: "Brass sextant", detail: "In its mahogany case, about 1890", closesAt: closesAt(1) },
      globe: { title: "Celestial globe", detail: "Hand-coloured, on an oak stand", closesAt: closesAt(3) },
      telegraph: { title: "Telegraph key", detail: "With sounder, in working order", closesAt: closesAt(8) },
      clock: {
        title: "Ship's clock",
        detail: "Eight-day movement, strikes the bells",
        closesAt: closesAt(25),
      },
    },
  };
}
