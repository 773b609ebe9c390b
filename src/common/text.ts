const UNPRINTABLE = /[\p{Cc}\p{Zl}\p{Zp}\u202a-\u202e\u2066-\u2069]/gu;

/** Escapes whatever could drive a terminal or forge a log line, and cuts the text to `maxLength`. */
export function printable(text: string, maxLength = 1000): string {
  const kept = text.length > maxLength ? `${text.slice(0, maxLength)}...` : text;
  return kept.replace(UNPRINTABLE, (char) => `\\u${char.charCodeAt(0).toString(16).padStart(4, "0")}`);
}

/** A name, path or value as it should appear in a message. */
export function quote(text: string): string {
  return `"${printable(text, 200)}"`;
}
