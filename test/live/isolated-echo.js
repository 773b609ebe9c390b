/** Echoes a message, calls back through a ref, or fails as it is told. */
export default () => ({
  receiveAndReply(message) {
    if (message === "throw") throw new RangeError("boom");
    if (message === "exit") process.exit(1);
    return message?.ask ? message.ask("ping") : message;
  },
});
