// The conversation's menu, with the rename, export and delete actions.

import { executeOperation } from "../api/client.js";
import { downloadText } from "../api/files.js";
import { navigateToConversation } from "../shell/route.js";
import { onClick } from "../ui/actions.js";
import { askConfirmation, openTitleDialog } from "../ui/dialog.js";
import { renderTemplate } from "../ui/dom.js";
import { t } from "../ui/i18n.js";

const RENAME = `mutation Rename($id: ID!, $title: String!) {
  updateConversation(id: $id, input: { title: $title }) { id }
}`;
const EXPORT = `query Export($id: ID!, $format: ExportFormat!) {
  conversation(id: $id) { title export(format: $format) }
}`;
const DELETE = `mutation DeleteConversation($id: ID!) { deleteConversation(id: $id) }`;

/** @param {import("./store.js").ConversationStore} store */
export function createMenu(store) {
  const ui = renderTemplate("conversation-menu");
  const { id } = store;

  /**
   * @param {"JSON" | "MARKDOWN"} format
   * @param {string} extension
   */
  async function exportConversation(format, extension) {
    const { conversation } = await executeOperation(EXPORT, { id, format });
    downloadText(`${conversation.title}.${extension}`, conversation.export);
    ui.items.togglePopover(false);
  }

  onClick(ui.json, () => exportConversation("JSON", "json"));
  onClick(ui.markdown, () => exportConversation("MARKDOWN", "md"));
  onClick(ui.rename, () => {
    ui.items.hidePopover();
    openTitleDialog(
      { title: t("menu.renameTitle"), action: t("action.save"), value: store.overview.title },
      (title) => executeOperation(RENAME, { id, title }),
    );
  });
  onClick(ui.delete, async () => {
    ui.items.hidePopover();
    await askConfirmation("deleteConversation", { title: store.overview.title });
    await executeOperation(DELETE, { id });
    navigateToConversation(null);
  });
  return ui.root;
}
