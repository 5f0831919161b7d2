// The page's copy of Preact, so that building retide needs no Node. After changing its version in package.json, run:
// node lab/vendor.js
import { readFileSync, writeFileSync } from "node:fs";

/** @param {string} path */
const read = (path) => readFileSync(new URL(`../node_modules/preact/${path}`, import.meta.url), "utf8");

/** @param {string} path */
function script(path) {
  const credit = `/*! Preact ${JSON.parse(read("package.json")).version}, https://preactjs.com\n\n${read("LICENSE")}*/\n`;
  // A browser resolves only relative imports, and the source maps are not served.
  const code = read(path).replace('from"preact"', 'from"./preact.js"');
  return credit + code.replace(/\/\/# sourceMappingURL=.*\n?/, "");
}

/** The content of each script in `page/vendor`. */
export const vendored = { "preact.js": script("dist/preact.mjs"), "hooks.js": script("hooks/dist/hooks.mjs") };

if (process.argv[1] === import.meta.filename) {
  for (const [name, content] of Object.entries(vendored)) {
    writeFileSync(new URL(`page/vendor/${name}`, import.meta.url), content);
  }
}
