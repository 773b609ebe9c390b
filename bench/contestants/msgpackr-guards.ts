// The least that msgpackr would need around it to refuse what flintwire's codec refuses.
// They still leave out errors, attachments, `__proto__`, numeric keys, bad UTF-8 and the path in a refusal.

const MAX_DEPTH = 64;
const MAX_VALUES = 1_000_000;

/** Before packing: refuses what msgpackr would silently change, cycles, and anything past the budgets. */
export function checkValue(root: unknown): void {
  if (countValues(root, 0, 0) > MAX_VALUES) throw new Error("Too many values");
}

function countValues(value: unknown, depth: number, before: number): number {
  if (typeof value === "string") {
    if (!value.isWellFormed()) throw new Error("A lone surrogate");
    return before + 1;
  }
  if (typeof value === "function" || typeof value === "symbol") throw new Error(`A ${typeof value}`);
  if (typeof value !== "object" || value === null) return before + 1;
  if (depth >= MAX_DEPTH || before > MAX_VALUES) throw new Error("Past a budget");
  let count = before + 1;
  if (Array.isArray(value)) {
    for (const item of value) count = countValues(item, depth + 1, count);
  } else if (Object.getPrototypeOf(value) === Object.prototype && !(Symbol.asyncIterator in value)) {
    for (const key in value) count = countValues((value as Record<string, unknown>)[key], depth + 1, count);
  } else if (!ArrayBuffer.isView(value)) {
    throw new Error("Not plain data");
  }
  return count;
}

/** The size of each value with a fixed one, by its first byte. */
const FIXED_SIZES = new Uint8Array(256);
for (const [size, firsts] of [
  [1, [0xc0, 0xc2, 0xc3]],
  [2, [0xcc, 0xd0]],
  [3, [0xcd, 0xd1]],
  [5, [0xca, 0xce, 0xd2]],
  [9, [0xcb, 0xcf, 0xd3]],
] as const) {
  for (const first of firsts) FIXED_SIZES[first] = size;
}
FIXED_SIZES.fill(1, 0, 0x40).fill(1, 0xe0);
for (let length = 0; length < 32; length++) FIXED_SIZES[0xa0 + length] = 1 + length;

/** The keys of each record that msgpackr has numbered. */
type Structures = readonly (readonly string[])[];

const FIRST_RECORD = 0x40;
const itemsLeft = new Uint32Array(MAX_DEPTH + 1);

/** Before unpacking: walks the bytes without allocating, and holds them to the budgets. */
export function scanPayload(bytes: Buffer, start: number, end: number, structures: Structures): void {
  let at = start;
  let depth = 0;
  let left = 1;
  let values = 1;
  while (left > 0 || depth > 0) {
    if (left === 0) {
      left = itemsLeft[--depth] as number;
      continue;
    }
    left--;
    if (at >= end) throw new Error("Cut short");
    const first = bytes[at] as number;
    const size = (FIXED_SIZES[first] as number) || sizeOfText(bytes, at, first);
    if (size > 0) {
      at += size;
      continue;
    }
    if (depth === MAX_DEPTH) throw new Error("Too deep");
    itemsLeft[depth++] = left;
    left = countItems(bytes, at, first, structures);
    at += first < 0xa0 ? 1 : first === 0xdc || first === 0xde ? 3 : 5;
    values += left;
    if (values > MAX_VALUES || values > end - start) throw new Error("Too many values");
  }
}

function sizeOfText(bytes: Buffer, at: number, first: number): number {
  if (first === 0xd9 || first === 0xc4) return 2 + bytes.readUInt8(at + 1);
  if (first === 0xda || first === 0xc5) return 3 + bytes.readUInt16BE(at + 1);
  return first === 0xdb || first === 0xc6 ? 5 + bytes.readUInt32BE(at + 1) : 0;
}

function countItems(bytes: Buffer, at: number, first: number, structures: Structures): number {
  const structure = first < 0x80 ? structures[first - FIRST_RECORD] : undefined;
  if (structure) return structure.length;
  if (first >= 0x80 && first < 0xa0) return first < 0x90 ? 2 * (first & 15) : first & 15;
  if (first === 0xdc || first === 0xde) return bytes.readUInt16BE(at + 1) * (first === 0xde ? 2 : 1);
  if (first === 0xdd || first === 0xdf) return bytes.readUInt32BE(at + 1) * (first === 0xdf ? 2 : 1);
  throw new Error("An extension, or an unknown record");
}
