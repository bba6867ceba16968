// The dialog that edits a message in place, or saves the edit on a new branch.

import { executeOperation } from "../api/client.js";
import { saveWithVersionCheck } from "../api/versions.js";
import { showToast } from "../ui/actions.js";
import { askConfirmation, openForm } from "../ui/dialog.js";
import { getField, setTexts } from "../ui/dom.js";
import { t } from "../ui/i18n.js";
import { requestReply } from "./composer.js";
import { renderAttachments } from "./content.js";

const EDIT = `mutation EditMessage($id: ID!, $content: String!, $ifVersion: String, $asBranch: Boolean!) {
  editMessage(id: $id, content: $content, ifVersion: $ifVersion, asBranch: $asBranch) { id }
}`;

/**
 * @param {import("./message-view.js").MessageView} message
 * @param {import("../conversation/store.js").ConversationStore} store
 */
export function openEditor(message, store) {
  const { id, role, summaryOf, precedesSummary } = message;
  const hasModel = store.models.length > 0;
  const title = t(summaryOf ? "summary.edit" : "message.edit");
  const { ui } = openForm("message-dialog", title, async (form, button) => {
    const asBranch = button === ui.saveAsBranch;
    const { value: content } = getField(form, "content");
    if (!content.trim() && !renderAttachments(message.chatMessage).length) {
      throw new Error(t("message.empty"));
    }
    if (asBranch && precedesSummary) await askConfirmation("unfold");
    await saveWithVersionCheck(message, (ifVersion) =>
      executeOperation(EDIT, { id, content, ifVersion, asBranch }),
    );
    // The edit is already saved, so a failed reply request must not keep the dialog open.
    if (asBranch && hasModel) requestReply(store.id).catch((error) => showToast(error.message));
  });
  getField(ui.root, "content").value = message.content;
  const mode = role === "USER" && !summaryOf && (hasModel ? "again" : "branch");
  setTexts(ui, {
    saveAsBranch: mode && t(`message.${mode}`),
    hint: mode && t(`message.${mode}.hint`),
  });
  ui.save.classList.toggle("primary", !mode);
}
