require("flintwire/java");
require("flintwire/spark");
require("flintwire/transport");
require("./exercise.cjs")(require("flintwire").RpcEnv);
