/** The phrases in Spark's refusals. Ours begin with the same, so one client understands both. */
export const REFUSALS = {
  wantsSasl: "Expected SaslMessage",
  wantsAes: "Unknown challenge message",
  wrongSaslSecret: "Mismatched response",
  wrongAesSecret: "Authentication failed",
} as const;
