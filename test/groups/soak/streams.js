// The soaks' streams. Each spells a text, so that its reader can tell whether it came whole and in order.

export async function* spelling(text) {
  const third = Math.ceil(text.length / 3);
  for (let at = 0; at < text.length; at += third) yield text.slice(at, at + third);
}

export async function readSpelling(stream, expected) {
  let text = "";
  for await (const part of stream) text += part;
  if (text !== expected) throw new Error(`A stream spelt "${text}", not "${expected}"`);
}
