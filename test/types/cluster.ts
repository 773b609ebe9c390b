import { defineEndpoint } from "flintwire";
import { joinCluster, type KeyedRef, memoryStore } from "flintwire/cluster";
import { env, is } from "./support.js";

const cart = (key: string) =>
  defineEndpoint({
    receive: { clear: () => {} },
    receiveAndReply: { add: ({ sku }: { sku: string }) => key.length + sku.length },
  });
type Cart = ReturnType<typeof cart>;

const cluster = await joinCluster(env, { name: "shop", store: memoryStore() });
is<KeyedRef<Cart>>()(await cluster.setupKeyedEndpoint("cart", cart));
const later = await cluster.setupKeyedEndpoint("cart", async (key, { epoch }) => {
  is<bigint>()(epoch);
  return cart(key);
});
is<KeyedRef<Cart>>()(later);

const ref = cluster.keyedRef<Cart>("cart").forKey("user-42");
is<number>()(await ref.ask({ type: "add", sku: "tea" }, { idempotent: true }));
is<boolean>()(ref.send({ type: "clear" }));
is<number>()(await cluster.groupRef<Cart>("cart").ask({ type: "add", sku: "tea" }));

// @ts-expect-error A field is missing.
void ref.ask({ type: "add" });
// @ts-expect-error This one has no reply.
void ref.ask({ type: "clear" });
// @ts-expect-error A key has one owner, so there is nobody to hedge with.
void ref.ask({ type: "add", sku: "tea" }, { hedgeAfterMs: 1 });
// @ts-expect-error A key is text.
cluster.keyedRef<Cart>("cart").forKey(42);
// @ts-expect-error The factory must give an endpoint.
void cluster.setupKeyedEndpoint("cart", () => "cart");
