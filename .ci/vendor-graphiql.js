// Bundles GraphiQL and its web workers, with the licence of every bundled package.
// The output depends only on package-lock.json. Usage: `npm run vendor [OUTPUT_DIRECTORY]`

import { mkdirSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { basename, join } from "node:path";
import { build } from "esbuild";

const VENDOR_DIRECTORY = "web/graphiql/vendor";
const outputDirectory = process.argv[2] ?? VENDOR_DIRECTORY;

// What web/graphiql imports. The same text is the bundle's type declaration.
const EXPORTS = `export { useGraphiQL } from "@graphiql/react";
export { createTransport } from "@graphiql/toolkit";
export { GraphiQL, HISTORY_PLUGIN, QUERY_BUILDER_PLUGIN } from "graphiql";
export { CloseCode, createClient } from "graphql-ws/client";
export { createElement, useEffect } from "react";
export { createRoot } from "react-dom/client";
`;

/** Generated modules, by import specifier. */
const VIRTUAL_MODULES = {
  "virtual:graphiql": `import "graphiql/style.css";\n${EXPORTS}`,
  // Unused, because it stores request headers, but GraphiQL imports it and its 500 kB regardless.
  "@graphiql/plugin-collections": "export const COLLECTIONS_PLUGIN = undefined;",
};

const plugin = {
  name: "graphiql",
  setup({ onLoad, onResolve }) {
    const filter = new RegExp(`^(${Object.keys(VIRTUAL_MODULES).join("|")})$`);
    onResolve({ filter }, ({ path }) => ({ path, namespace: "virtual" }));
    onLoad({ filter, namespace: "virtual" }, ({ path }) => ({
      contents: VIRTUAL_MODULES[path],
      resolveDir: ".",
    }));
    // Embedded fonts are most of GraphiQL's style sheet, and system fonts replace them.
    onLoad({ filter: /graphiql.dist.style\.css$/ }, ({ path }) => ({
      contents: readFileSync(path, "utf8").replaceAll(/@font-face\s*\{[^}]*\}/g, ""),
      loader: "css",
    }));
  },
};

function formatLicenseNotice(packageDirectory) {
  const readText = (fileName) => readFileSync(join(packageDirectory, fileName), "utf8").trim();
  const { name, version, license, repository } = JSON.parse(readText("package.json"));
  const texts = readdirSync(packageDirectory)
    .filter((fileName) => /^(licen[cs]e|(thirdparty|third-party-)?notice)/i.test(fileName))
    .sort()
    .map(readText);
  const source = repository?.url ?? repository ?? name;
  const text = texts.join("\n\n") || `The package contains no licence file. Source: ${source}`;
  return `== ${name} ${version} (${license})\n\n${text}\n`;
}

const { metafile, outputFiles } = await build({
  entryPoints: {
    graphiql: "virtual:graphiql",
    "editor.worker": "monaco-editor/editor/editor.worker.js",
    "graphql.worker": "monaco-graphql/esm/graphql.worker.js",
    "json.worker": "monaco-editor/languages/features/json/json.worker.js",
  },
  bundle: true,
  splitting: true,
  minify: true,
  format: "esm",
  loader: { ".ttf": "file" },
  plugins: [plugin],
  // Otherwise a symlinked node_modules changes the hashes in the file names.
  preserveSymlinks: true,
  outdir: VENDOR_DIRECTORY,
  metafile: true,
  write: false,
});

const packageDirectories = new Set(
  Object.values(metafile.outputs)
    .flatMap(({ inputs }) => Object.keys(inputs))
    .flatMap((path) => path.match(/^.*node_modules\/(?:@[^/]+\/)?[^/]+/) ?? []),
);
const files = new Map([
  ["LICENSES.txt", [...packageDirectories].map(formatLicenseNotice).sort().join("\n")],
  ["graphiql.d.ts", EXPORTS],
]);
for (const { path, contents } of outputFiles) {
  const fileName = basename(path);
  // graphiql.css already includes the styles of dynamically imported chunks.
  if (fileName === "graphiql.css" || !fileName.endsWith(".css")) files.set(fileName, contents);
}

// Chunk names contain hashes, so stale chunks would accumulate.
if (outputDirectory === VENDOR_DIRECTORY) rmSync(outputDirectory, { recursive: true, force: true });
mkdirSync(outputDirectory, { recursive: true });
for (const [fileName, contents] of files) writeFileSync(join(outputDirectory, fileName), contents);
