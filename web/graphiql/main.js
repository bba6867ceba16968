// GraphiQL, from the bundle that `npm run vendor` writes to vendor/.

import { createServerTransport } from "./transport.js";
import {
  createElement,
  createRoot,
  GraphiQL,
  HISTORY_PLUGIN,
  QUERY_BUILDER_PLUGIN,
  useEffect,
  useGraphiQL,
} from "./vendor/graphiql.js";

globalThis.MonacoEnvironment = {
  getWorker(_workerId, label) {
    const name = label === "graphql" || label === "json" ? label : "editor";
    return new Worker(import.meta.resolve(`./vendor/${name}.worker.js`), { type: "module" });
  },
};

/** Wraps long lines in the operation editor. GraphiQL has no property for editor options. */
function WordWrap() {
  const editor = useGraphiQL((state) => state.queryEditor);
  useEffect(() => editor?.updateOptions({ wordWrap: "on", wrappingIndent: "indent" }), [editor]);
  return null;
}

const tour = await fetch(import.meta.resolve("./tour.graphql"));

createRoot(/** @type {HTMLElement} */ (document.getElementById("graphiql"))).render(
  createElement(GraphiQL, {
    transport: createServerTransport(location.origin + location.pathname),
    defaultQuery: await tour.text(),
    defaultEditorToolsVisibility: true,
    // Headers can contain a key. The collections plugin is omitted because it always stores them.
    shouldPersistHeaders: false,
    plugins: [HISTORY_PLUGIN, QUERY_BUILDER_PLUGIN],
    children: createElement(WordWrap),
  }),
);
