export const ON_PURPOSE = "Thrown on purpose";
const PAGE = 500;
/** Shorter than an outage, so that alarms fail and are tried again. */
const PAYMENT_TIMEOUT_MS = 2000;

/** A key is "account/7" or "till/7", and its first part names its endpoint. Tills are pipelined. */
export const refOf = (cluster, key) => cluster.keyedRef(key.split("/")[0]).forKey(key);

/**
 * The soak's endpoint. Each write is one numbered step of its key. A note is stored in values alone, which is a
 * store's quick path. Any other step goes to a log, a map and two values, which must agree afterwards.
 */
export function account(cluster, { storage, epoch }) {
  const head = storage.value("head");
  const notes = storage.value("notes");
  const balance = storage.value("balance");
  const ledger = storage.log("ledger");
  const index = storage.map("index");

  const read = () => ({ step: 0, ...head.get(), epoch });

  function advance(id) {
    head.set({ step: read().step + 1, id });
    return read();
  }

  async function book(kind, id, cents, more) {
    const step = advance(id);
    ledger.append({ ...step, kind, cents, ...more });
    // Other keys commit in the meantime, and must take none of this handler's writes with them.
    await new Promise(setImmediate);
    index.set(String(step.step).padStart(9, "0"), id);
    balance.set((balance.get() ?? 0) + cents);
    return step;
  }

  return {
    receiveAndReply: {
      read,
      note({ id }) {
        notes.set([...(notes.get() ?? []), { ...advance(id), kind: "note" }]);
        return read();
      },
      deposit: ({ id, cents }) => book("deposit", id, cents),
      credit: ({ id, cents }) => book("credit", id, cents),
      transfer({ id, cents, to, delayMs }) {
        const dueAt = Date.now() + delayMs;
        storage.setAlarm(id, dueAt, { type: "pay", id, cents, to });
        return book("transfer", id, -cents, { dueAt });
      },
      async fail({ id, cents }) {
        await book("fail", id, cents);
        throw new Error(ON_PURPOSE);
      },
      watch: ({ after }) => ledger.follow(after),
      dump: async () => ({
        head: read(),
        notes: notes.get() ?? [],
        balance: balance.get() ?? 0,
        ledger: await allPages((last) => ledger.read({ after: last?.position ?? 0, limit: PAGE })),
        index: await allPages((last) => index.list({ after: last?.[0], limit: PAGE })),
      }),
    },
    receive: {
      async pay({ id, cents, to }) {
        const firedAt = Date.now();
        const options = { idempotencyKey: `${id}/credit`, timeoutMs: PAYMENT_TIMEOUT_MS };
        await refOf(cluster, to).ask({ type: "credit", id: `${id}/credit`, cents }, options);
        await book("alarm", `${id}/alarm`, 0, { firedAt });
      },
    },
  };
}

async function allPages(pageAfter) {
  const all = [];
  for (;;) {
    const page = await pageAfter(all.at(-1));
    all.push(...page);
    if (page.length < PAGE) return all;
  }
}
