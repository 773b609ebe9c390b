export { type OpenTelemetryOptions, openTelemetry } from "./otel/interceptor.js";
export { observeStats } from "./otel/stats.js";
