import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { parseClassFile } from "../../build/modules/cli/class-path/class-file.js";
import { enumerationIds } from "../../build/modules/cli/class-path/enumeration.js";
import { attributeOf } from "../../build/modules/cli/class-path/manifest.js";
import { Pickle } from "../../build/modules/cli/class-path/pickle.js";
import { serialUidOf } from "../../build/modules/cli/class-path/serial-uid.js";
import { javaTypeOf } from "../../build/modules/cli/class-path/signature.js";
import { Zip } from "../../build/modules/cli/class-path/zip.js";
import { ShapeTable } from "../../build/modules/codec/index.js";
import { ByteReader } from "../../build/modules/common/bytes.js";
import { CAPABILITIES, formatHello, parseHello } from "../../build/modules/dialects/native/hello.js";
import { readEnvelope } from "../../build/modules/dialects/spark/envelope.js";
import { parseFailure } from "../../build/modules/dialects/spark/failures.js";
import { JavaCodec } from "../../build/modules/java/codec.js";
import { caseClass, jvm, readJava, writeJava } from "../../build/modules/java.js";
import { RecordReader, RecordWriter } from "../../build/modules/security/gcm-records.js";
import { aesChallenge, aesRespond } from "../../build/modules/security/key-exchange.js";
import {
  decodeAuthMessage,
  decodeSaslMessage,
  encodeSaslMessage,
} from "../../build/modules/security/messages.js";
import { saslChallenge, saslRespond } from "../../build/modules/security/sasl.js";
import { DRIVER_CLASSES } from "../../build/modules/spark/driver-messages.js";
import { authoritiesOf, identityOf, readStore } from "../../build/modules/spark/key-stores/index.js";
import { MASTER_CLASSES } from "../../build/modules/spark/master-messages.js";
import { parseLogPage } from "../../build/modules/spark/worker-web.js";
import { FrameDecoder } from "../../build/modules/wire/frame-decoder.js";
import { readHeader } from "../../build/modules/wire/frames.js";
import * as corpus from "./corpus.js";

// A target has valid `samples`, and a `parse` that returns or throws an RpcError. `share` is its part of a run.

/** Cuts by the length alone, so that an input always splits the same way. */
function inPieces(bytes, take) {
  const step = Math.max(1 + (bytes.length % 61), bytes.length >> 5);
  for (let at = 0; at < bytes.length; at += step) take(bytes.subarray(at, at + step));
}

export const frames = {
  share: 12,
  samples: corpus.frames.map((frame, index) =>
    Buffer.concat([corpus.frames[index % 14], frame.subarray(0, 300)]),
  ),
  parse(bytes) {
    const sink = {
      frame(type, frame) {
        const { byteCount } = readHeader(type, frame);
        if (byteCount !== undefined) decoder.expectBody(byteCount);
      },
      body() {},
    };
    const decoder = new FrameDecoder(sink, 2 ** 31 - 1);
    try {
      if (bytes.length % 2 === 0) decoder.push(bytes);
      else inPieces(bytes, (piece) => decoder.push(piece));
    } finally {
      decoder.stop();
    }
  },
};

const envelope = {
  share: 6,
  samples: corpus.envelopes,
  parse: (bytes) => readEnvelope(new ByteReader(bytes)),
};

const failureText = {
  share: 2,
  samples: corpus.failureTexts,
  parse: (bytes) => parseFailure(bytes.toString()),
};

const javaCodecs = [[], MASTER_CLASSES, DRIVER_CLASSES].map((classes) => new JavaCodec({ classes }));
export const java = {
  share: 32,
  samples: corpus.javaStreams,
  parse(bytes) {
    const peer = { scala: undefined, toRef: (ref) => ref, fromRef() {} };
    const isSparks = bytes.includes("org.apache.spark");
    const codec = javaCodecs[isSparks ? (bytes.includes("spark.deploy") ? 1 : 2) : 0];
    return codec.decode(new ByteReader(bytes), peer);
  },
};

export const payload = {
  share: 24,
  samples: corpus.payloads,
  parse: (bytes) => corpus.codec.decode(new ByteReader(bytes), corpus.shapes, [corpus.ATTACHMENT]),
};

export const shapes = {
  share: 3,
  samples: [corpus.written((writer) => corpus.shapes.writeDefinitions(writer, 0))],
  parse: (bytes) => new ShapeTable(1024).readDefinitions(new ByteReader(bytes)),
};

const helloFields = { instance: "a-1", dial: 2, route: 1, maxMessageBytes: 4096, maxShapes: 8 };
const load = { messages: 16, bytes: 1024 };
const hello = {
  share: 5,
  samples: [undefined, { host: "::1", port: 7077 }, { host: "worker.example", port: 1 }].map((address) =>
    Buffer.from(
      formatHello({ ...helloFields, address, capabilities: CAPABILITIES, window: load, share: load }),
    ),
  ),
  parse: (bytes) => parseHello(bytes.toString()),
};

const challenge = saslChallenge();
const response = saslRespond(challenge.token, "secret");
const proof = challenge.verify(response.token, "secret");
const saslTargets = {
  "SASL message": {
    share: 1,
    samples: [encodeSaslMessage({ appId: "app", token: response.token })],
    parse: decodeSaslMessage,
  },
  "SASL challenge": { share: 2, samples: [challenge.token], parse: (bytes) => saslRespond(bytes, "secret") },
  "SASL response": {
    share: 2,
    samples: [response.token],
    parse: (bytes) =>
      assert.equal(challenge.verify(bytes, "another"), undefined, "A wrong secret was let in"),
  },
  "SASL proof": {
    share: 1,
    samples: [proof],
    parse(bytes) {
      const holdsProof = bytes.toString().toLowerCase().includes(proof.toString().slice(-32));
      assert(!response.verify(bytes) || holdsProof, "A wrong proof was accepted");
    },
  },
};

const credentials = { appId: "app", secret: "secret", engineVersion: 2 };
const dialler = aesChallenge(credentials);
const answer = aesRespond(decodeAuthMessage(dialler.challenge), credentials).response;

/** Whatever is accepted must have the salt and ciphertext that were sent. */
function aesTarget(sample, open) {
  const sealed = (bytes) => ({ ...decodeAuthMessage(bytes), appId: "" });
  return {
    share: 1,
    samples: [sample],
    parse: (bytes) =>
      open(bytes) && assert.deepEqual(sealed(bytes), sealed(sample), "A forgery was accepted"),
  };
}

const key = Buffer.alloc(16, 7);
const plaintexts = [[30, 1, 200], [5], [64, 64], [40_000]].map((sizes) =>
  sizes.map((size) => Buffer.alloc(size, size)),
);
const gcm = {
  share: 4,
  samples: plaintexts.map((parts) => {
    const writer = new RecordWriter(key);
    return Buffer.concat(parts.map((part) => writer.write(part)));
  }),
  parse(bytes) {
    const reader = new RecordReader(key);
    const check = (plain) =>
      assert(
        plaintexts.flat().some((part) => part.includes(plain)),
        "Forged plaintext",
      );
    inPieces(bytes, (piece) => reader.read(piece, check));
  },
};

const fileAt = (path) => readFileSync(new URL(path, import.meta.url));

function storeTarget(names, password) {
  return {
    share: 2,
    samples: names.map((name) => fileAt(`../spark/stores/${name}`)),
    parse(bytes) {
      const store = readStore(bytes, password);
      return [authoritiesOf(store), store.keys.map((entry) => identityOf(entry, "key-pass"))];
    },
  };
}

const jars = ["2.12", "2.13"].map((line) => fileAt(`../cli/classes/scala-${line}.jar`));
const zipOf = (bytes) =>
  new Zip({ size: bytes.length, read: (start, length) => bytes.subarray(start, start + length) });

const jar = {
  share: 2,
  samples: jars,
  parse(bytes) {
    const zip = zipOf(bytes);
    return [...zip.names].slice(0, 6).map((name) => attributeOf(zip.read(name), "Main-Class"));
  },
};

const classFile = {
  share: 8,
  samples: jars.flatMap((bytes) =>
    ["Circle", "Level$", "Messages", "Messages$Unsure"].map((name) =>
      zipOf(bytes).read(`demo/${name}.class`),
    ),
  ),
  parse(bytes) {
    const file = parseClassFile(bytes);
    const types = file.fields.map((field) => javaTypeOf(file, field));
    return [
      types,
      serialUidOf(file),
      enumerationIds(file),
      new Pickle(file).fieldsOf("demo.Messages$Erased"),
    ];
  },
};

const logPage = {
  share: 1,
  samples: [Buffer.from("==== Bytes 10-14 of 14 of /work/driver-1/stdout ====\nend\n")],
  parse: (bytes) => parseLogPage(bytes.toString()),
};

const TYPED = {
  instant: 1n,
  timestamp: 1n,
  duration: 1n,
  uuid: "f81d4fae-7dec-11d0-a765-00a0c91e6bf6",
  localDate: "2026-01-31",
  scalaBigInt: 2n ** 70n,
  scalaBigDecimal: "1.5",
};
const fields = Object.fromEntries(Object.keys(TYPED).map((name) => [name, jvm[name]]));
const classes = [caseClass("Typed", { className: "demo.Typed", uid: 1n, fields })];
const typedValues = {
  share: 4,
  samples: ["2.12", "2.13"].map((scala) => writeJava({ type: "Typed", ...TYPED }, { classes, scala })),
  parse: (bytes) => [readJava(bytes), readJava(bytes, { classes })],
};

export const PARSERS = {
  frames,
  envelope,
  "failure text": failureText,
  "Java stream": java,
  "native payload": payload,
  "shape definitions": shapes,
  hello,
  ...saslTargets,
  "AES challenge": aesTarget(dialler.challenge, (bytes) => aesRespond(decodeAuthMessage(bytes), credentials)),
  "AES response": aesTarget(answer, dialler.finish),
  "GCM records": gcm,
  jar,
  "class file": classFile,
  "log page": logPage,
  "typed Java values": typedValues,
  // Neither is checked against a checksum, which would stop every mutation before the rest of the parser.
  "JKS store": storeTarget(["key.jks", "trust.jks"], undefined),
  "PKCS12 store": storeTarget(["unchecked.p12"], "key-pass"),
};
