import { existsSync, readdirSync, readFileSync } from "node:fs";
import { dirname, join, sep } from "node:path";

const withoutCodeBlocks = (path) => readFileSync(path, "utf8").replace(/^```.*?^```$/gms, "");

function anchorsOf(path) {
  const headings = withoutCodeBlocks(path).match(/(?<=^#+ ).*/gm) ?? [];
  return headings.map((heading) =>
    heading
      .toLowerCase()
      .replace(/[^\w -]/g, "")
      .replaceAll(" ", "-"),
  );
}

/** The links in the docs of the package at `root` that lead to no heading, or to no file that is packed. */
export function brokenLinks(root) {
  const packed = ["README.md", ...JSON.parse(readFileSync(join(root, "package.json"), "utf8")).files];
  const manual = readdirSync(join(root, "docs")).map((name) => join("docs", name));
  const pages = [...packed, ...manual].filter((name) => name.endsWith(".md"));
  return pages.flatMap((page) => {
    const prose = withoutCodeBlocks(join(root, page)).replace(/`[^`\n]*`/g, "");
    const links = [...prose.matchAll(/\]\((?!https?:)([^)#]*)(?:#([^)]*))?\)/g)];
    const broken = links.filter(([, file, anchor]) => {
      const target = file ? join(dirname(page), file) : page;
      if (!packed.includes(target.split(sep)[0]) || !existsSync(join(root, target))) return true;
      return anchor !== undefined && !anchorsOf(join(root, target)).includes(anchor);
    });
    return broken.map(([link]) => `${page}: ${link.slice(2, -1)}`);
  });
}
