import { generate } from "selfsigned";

export interface Credentials {
  readonly key: string;
  readonly cert: string;
  /** The certificate of the authority that issued `cert`. */
  readonly ca: string;
}

export interface Authority {
  readonly ca: string;
  /** A certificate in PEM, by default for both serving and dialling. `hosts` are names or IPv4 addresses. */
  issue(
    commonName: string | undefined,
    hosts?: readonly string[],
    clientAuth?: boolean,
  ): Promise<Credentials>;
}

const common = { keyType: "ec", algorithm: "sha256", notBeforeDate: new Date(Date.now() - 60_000) } as const;

export async function createAuthority(name = "Test authority"): Promise<Authority> {
  const root = await generate([{ name: "commonName", value: name }], {
    ...common,
    extensions: [
      { name: "basicConstraints", cA: true, critical: true },
      { name: "keyUsage", keyCertSign: true, critical: true },
    ],
  });
  return {
    ca: root.cert,
    async issue(commonName, hosts = ["localhost", "127.0.0.1"], clientAuth = true) {
      const altNames = hosts.map((host) =>
        /^[\d.]+$/.test(host) ? ({ type: 7, ip: host } as const) : ({ type: 2, value: host } as const),
      );
      const subject = commonName
        ? { name: "commonName", value: commonName }
        : { name: "organizationName", value: name };
      const leaf = await generate([subject], {
        ...common,
        ca: { key: root.private, cert: root.cert },
        extensions: [
          { name: "basicConstraints", cA: false },
          { name: "extKeyUsage", serverAuth: true, clientAuth },
          { name: "subjectAltName", altNames },
        ],
      });
      return { key: leaf.private, cert: leaf.cert, ca: root.cert };
    },
  };
}

/** A `tls` option for loopback that works on both ends of a connection. */
export async function loopbackCredentials(): Promise<Credentials> {
  return (await createAuthority()).issue("localhost");
}
