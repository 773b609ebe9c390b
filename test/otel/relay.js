export default function relay({ name, next }) {
  const work = async () => {
    await new Promise((resolve) => setImmediate(resolve));
    return next ? `${name} ${await next.ask({ type: "work" })}` : name;
  };
  return { concurrency: 2, receiveAndReply: { work } };
}
