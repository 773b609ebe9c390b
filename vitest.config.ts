import { availableParallelism } from "node:os";
import { defineConfig } from "vitest/config";

const shared = {
  // The built package runs as users run it, untransformed.
  server: { deps: { external: [/\/dist\//] } },
  // Many tests make an endpoint throw on purpose.
  execArgv: ["--expose-gc", "--disable-warning=FLINTWIRE_UNHANDLED_ERROR"],
};

export default defineConfig({
  test: {
    projects: [
      {
        test: {
          ...shared,
          name: "unit",
          // Much of a test's time is spent waiting, so this pays even on two cores.
          maxWorkers: Math.max(4, availableParallelism()),
          include: ["test/**/*.test.ts"],
          exclude: [
            "test/browser/**",
            "test/dns/**",
            "test/etcd/**",
            "test/live/**",
            "test/postgres/**",
            "test/released/**",
          ],
          // This only ends a test that hangs. The heaviest take a minute on a slow, shared core.
          testTimeout: 180_000,
          hookTimeout: 180_000,
        },
      },
      {
        test: {
          ...shared,
          name: "browser",
          include: ["test/browser/**/*.test.ts"],
          // These tests mostly wait: for a lot to close, and for nginx to cut a silent response.
          maxWorkers: 2,
          globalSetup: "test/browser/setup.ts",
          testTimeout: 240_000,
          hookTimeout: 240_000,
        },
      },
      {
        test: {
          ...shared,
          name: "dns",
          include: ["test/dns/**/*.test.ts"],
          testTimeout: 60_000,
          hookTimeout: 600_000,
        },
      },
      {
        test: {
          ...shared,
          name: "released",
          include: ["test/released/**/*.test.ts"],
          globalSetup: "test/released/support/setup.ts",
          testTimeout: 60_000,
          hookTimeout: 60_000,
        },
      },
      {
        test: {
          ...shared,
          name: "cluster",
          include: ["test/etcd/**/*.test.ts"],
          fileParallelism: false,
          testTimeout: 240_000,
          hookTimeout: 600_000,
        },
      },
      {
        test: {
          ...shared,
          name: "cluster-etcd-3.5",
          include: ["test/etcd/{store,cluster}.test.ts"],
          env: { FLINTWIRE_ETCD_VERSION: "3.5" },
          fileParallelism: false,
          testTimeout: 240_000,
          hookTimeout: 600_000,
        },
      },
      {
        test: {
          ...shared,
          name: "postgres",
          include: ["test/postgres/**/*.test.ts"],
          globalSetup: "test/postgres/support/setup.js",
          fileParallelism: false,
          testTimeout: 120_000,
          hookTimeout: 600_000,
        },
      },
      {
        test: {
          ...shared,
          name: "spark",
          include: ["test/live/**/*.test.ts"],
          fileParallelism: false,
          testTimeout: 240_000,
          hookTimeout: 600_000,
        },
      },
    ],
  },
});
