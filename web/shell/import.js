import { executeOperation } from "../api/client.js";
import { readFileInput } from "../api/files.js";
import { onSubmit } from "../ui/actions.js";
import { openDialog } from "../ui/dialog.js";
import { getField, renderTemplate, renderWithTexts, setTexts, setVisibility } from "../ui/dom.js";
import { t } from "../ui/i18n.js";
import { buildConversationLink } from "./route.js";

const IMPORT = `mutation Import($file: FileInput!) {
  importConversations(file: $file) { conversations { id title } skipped { message } }
}`;

/** @returns {import("../ui/dom.js").TemplateRefs} */
export function openImport() {
  const { ui, closed } = openDialog("import-dialog", t("import.title"));
  onSubmit(ui.root, async () => {
    const report = await importFiles([...(getField(ui.root, "files").files ?? [])]);
    dispatchEvent(new Event("conversationsadded"));
    // Closing the dialog does not abort an import, so reopen the dialog to show the report.
    showReport(closed.aborted ? openImport() : ui, report);
  });
  return ui;
}

/** @param {File[]} files */
async function importFiles(files) {
  /** @type {{id: string, title: string}[]} */
  const imported = [];
  /** @type {string[]} */
  const skipped = [];
  for (const file of files) {
    try {
      const result = (await executeOperation(IMPORT, { file: await readFileInput(file) }))
        .importConversations;
      imported.push(...result.conversations);
      for (const { message } of result.skipped) skipped.push(message);
    } catch (error) {
      const { message } = /** @type {Error} */ (error);
      skipped.push(t("import.fileFailed", { name: file.name, message }));
    }
  }
  return { imported, skipped };
}

/**
 * @param {import("../ui/dom.js").TemplateRefs} ui
 * @param {Awaited<ReturnType<typeof importFiles>>} report
 */
function showReport(ui, { imported, skipped }) {
  setTexts(ui, {
    importedCount: t("import.imported", { count: imported.length }),
    skippedCount: skipped.length > 0 && t("import.skipped", { count: skipped.length }),
  });
  ui.imported.replaceChildren(...imported.map(renderImportedRow));
  ui.skipped.replaceChildren(
    ...skipped.map((text) => renderWithTexts("list-item", { root: text })),
  );
  setVisibility(ui, { report: true, imported: imported.length, skipped: skipped.length });
  /** @type {HTMLFormElement} */ (ui.root).reset();
}

/** @param {{id: string, title: string}} conversation */
function renderImportedRow({ id, title }) {
  const ui = renderTemplate("imported-row");
  ui.link.textContent = title;
  ui.link.setAttribute("href", buildConversationLink(id));
  return ui.root;
}
