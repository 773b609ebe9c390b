import "flintwire/java";
import "flintwire/spark";
import "flintwire/transport";
import { RpcEnv } from "flintwire";
import exercise from "./exercise.cjs";

await exercise(RpcEnv);
