// The thread row for a summary, with the statistics of its compaction.

import { showRecord, undoCompaction } from "../compaction/record.js";
import { onClick } from "../ui/actions.js";
import { renderTemplate, setTexts, setVisibility } from "../ui/dom.js";
import { t } from "../ui/i18n.js";
import { clampLongText, showText } from "./content.js";
import { openEditor } from "./editor.js";

/**
 * @param {import("../conversation/store.js").ConversationStore} store
 * @param {() => unknown} toggleSourceMessages
 */
export function createSummaryRow(store, toggleSourceMessages) {
  const ui = renderTemplate("summary");
  /** @type {import("./message-view.js").MessageView | undefined} */
  let message;

  onClick(ui.sources, toggleSourceMessages);
  onClick(ui.undo, () => message?.summaryOf && undoCompaction(message.summaryOf));
  onClick(ui.edit, () => message && openEditor(message, store));

  return {
    root: ui.root,
    /** @param {import("./message-view.js").MessageView} next */
    update(next) {
      if (next.content !== message?.content) {
        showText(ui.text, next);
        clampLongText(ui, next.content);
      }
      if (next.summaryOf && next.summaryOf !== message?.summaryOf) showRecord(ui, next.summaryOf);
      message = next;
      ui.root.dataset.id = next.id;
      ui.sources.setAttribute("aria-expanded", String(next.areSourcesShown));
      setTexts(ui, { sources: t(next.areSourcesShown ? "summary.hide" : "summary.show") });
      setVisibility(ui, { edit: !next.foldedBy, undo: !next.foldedBy, folded: next.foldedBy });
    },
  };
}
