// What tsc makes of `export default` for CommonJS.
Object.defineProperty(exports, "__esModule", { value: true });
exports.default = () => ({ receiveAndReply: (n) => 2 * n });
