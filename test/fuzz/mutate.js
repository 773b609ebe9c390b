const hex = (text) => Buffer.from(text, "hex");

/** Lengths at their edges, and the openings of containers and references in each format. */
const TOKENS = [
  ...["00", "7f", "80", "ff", "7fff", "ffff", "00000000", "00100000", "7fffffff", "80000000", "ffffffff"],
  ...["7fffffffffffffff", "0020000000000001", "ffffffffffffffff"],
  ...["80", "90", "91", "81a0", "dd7fffffff", "df7fffffff", "db7fffffff", "c67fffffff", "c97fffffff01"],
  ...["92d5100000", "93d5110000", "92d5120000", "97d5130000", "d60500000000", "a95f5f70726f746f5f5f"],
  ...["70", "78", "79", "7b", "7700", "7a7fffffff", "7c000000007fffffff", "71007e0000", "71007e0002"],
  ...["7371007e0000", "7571007e000000000001", "22", "5c", "2c", "3d", "5b", "7b7d", "31653939", "1b5b324a"],
].map(hex);

const splice = (bytes, at, removed, inserted) =>
  Buffer.concat([bytes.subarray(0, at), inserted, bytes.subarray(at + removed)]);

function pieceOf(bytes, random) {
  const at = random.below(bytes.length);
  return bytes.subarray(at, at + random.between(1, random.oneIn(4) ? 200 : 12));
}

/** Most edits keep the length, so that the parser gets well past the damage. */
const IN_PLACE = [
  (bytes, at, random) => splice(bytes, at, 1, Buffer.of(bytes[at] ^ (1 << random.below(8)))),
  (bytes, at, random) => splice(bytes, at, 1, Buffer.of(bytes[at] + random.between(-3, 3))),
  (bytes, at, random) => splice(bytes, at, 1, Buffer.of(random.below(256))),
  (bytes, at, random) => overwrite(bytes, at, random.pick(TOKENS)),
  (bytes, at, random) => overwrite(bytes, at, pieceOf(bytes, random)),
  redirectReference,
];

const RESIZING = [
  (bytes, at) => bytes.subarray(0, at),
  (bytes, at, random) => splice(bytes, at, random.between(1, 16), Buffer.alloc(0)),
  (bytes, at, random) => splice(bytes, at, random.below(2), random.pick(TOKENS)),
  (bytes, at, random, corpus) => splice(bytes, at, random.below(8), pieceOf(random.pick(corpus), random)),
  (bytes, at, random) => {
    const piece = random.oneIn(2) ? random.pick(TOKENS) : bytes.subarray(at, at + random.between(1, 24));
    const times = random.oneIn(20) ? random.between(1000, 20_000) : random.between(2, 300);
    return piece.length === 0 ? bytes : splice(bytes, at, 0, Buffer.alloc(piece.length * times, piece));
  },
];

function overwrite(bytes, at, piece) {
  return splice(bytes, at, piece.length, piece);
}

/** Points a Java back-reference elsewhere, which makes cycles, shared parts and values of the wrong class. */
function redirectReference(bytes, at, random) {
  const found = bytes.indexOf(hex("71007e00"), at);
  return overwrite(bytes, found < 0 ? at : found + 4, Buffer.of(random.below(random.pick([8, 32, 128]))));
}

/** A copy of `original` that differs from it. `corpus` lends pieces. */
export function mutate(original, random, corpus) {
  let bytes = original;
  for (let left = random.pick([1, 1, 1, 2, 2, 4]); left > 0 || bytes.equals(original); left--) {
    const edit = random.pick(random.oneIn(4) ? RESIZING : IN_PLACE);
    bytes = edit(bytes, random.below(bytes.length), random, corpus);
  }
  return bytes;
}
