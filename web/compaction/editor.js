// The editor for a preview's summary. Unsaved edits persist across reloads.

import { saveWithVersionCheck } from "../api/versions.js";
import { onClick } from "../ui/actions.js";
import { setTexts, setVisibility } from "../ui/dom.js";
import { createDraftStorage } from "../ui/unsaved.js";
import { editSummary } from "./operations.js";

/**
 * @param {import("../ui/dom.js").TemplateRefs} ui
 * @param {(compaction: Compaction) => void} onSaved
 */
export function createEditor(ui, onSaved) {
  const textarea = /** @type {HTMLTextAreaElement} */ (ui.editor);
  /** @type {Compaction | undefined} */
  let compaction;
  /** Returns the storage for the textarea's text and the version that the edit is based on. */
  const getDraftStorage = () => createDraftStorage(`summary:${compaction?.id}`);
  /** Returns the storage for the edited text that a regeneration replaced. */
  const getBackupStorage = () => createDraftStorage(`replaced:${compaction?.id}`);
  /** @returns {string} */
  const getText = () => getDraftStorage().get()?.text ?? compaction?.summary ?? "";
  const isUnsaved = () => getText() !== (compaction?.summary ?? "");
  const isEdited = () => Boolean(getText()) && (isUnsaved() || Boolean(compaction?.edited));
  /** @type {Promise<unknown>} */
  let pendingSave = Promise.resolve();

  function renderEditor() {
    const isEditing = Boolean(getDraftStorage().get());
    if (textarea.value !== getText()) textarea.value = getText();
    setTexts(ui, { text: !isEditing && getText() });
    setVisibility(ui, {
      editor: isEditing,
      save: isEditing,
      discard: isEditing,
      edit: !isEditing && getText(),
      replaced: !isEditing && !compaction?.edited && getBackupStorage().get(),
    });
  }

  /** @param {string} text */
  function storeDraft(text) {
    getDraftStorage().set({ version: compaction?.version, ...getDraftStorage().get(), text });
  }

  /** @param {string} text */
  function startEditing(text) {
    storeDraft(text);
    renderEditor();
    textarea.focus();
  }

  function discardDraft() {
    getDraftStorage().clear();
    renderEditor();
  }

  /**
   * Saves the result of applying `transform` to the current text. Calls are serialized, so each one
   * starts from the result of the previous one.
   * @param {(text: string) => string} transform
   */
  function saveSummary(transform = (text) => text) {
    const saved = pendingSave.then(async () => {
      if (!compaction) return;
      const { id } = compaction;
      const summary = transform(getText());
      const version = getDraftStorage().get()?.version ?? compaction.version;
      const textBeforeSave = getText();
      if (summary !== compaction.summary) {
        onSaved(
          await saveWithVersionCheck({ id, version }, (ifVersion) =>
            editSummary({ id, summary, ifVersion }),
          ),
        );
      }
      // Preserve text that was typed while the request was in flight.
      if (getDraftStorage().get() && getText() !== textBeforeSave) {
        getDraftStorage().set({ text: getText(), version: compaction.version });
      } else discardDraft();
    });
    pendingSave = saved.catch(() => {});
    return saved;
  }

  textarea.addEventListener("input", () => storeDraft(textarea.value));
  onClick(ui.edit, () => startEditing(getText()));
  onClick(ui.restore, () => startEditing(getBackupStorage().get()));
  onClick(ui.save, () => saveSummary().then(() => ui.edit.focus()));
  onClick(ui.discard, () => {
    discardDraft();
    ui.edit.focus();
  });

  return {
    isUnsaved,
    isEdited,
    saveSummary,
    /**
     * Saves and backs up the edit before a regeneration. The server keeps the edit until the
     * regeneration succeeds; after that, only this tab's backup has it.
     */
    async backUpEdit() {
      if (isEdited()) getBackupStorage().set(getText());
      if (compaction?.summary && getText().trim()) await saveSummary();
      discardDraft();
    },
    clearDrafts() {
      getDraftStorage().clear();
      getBackupStorage().clear();
    },
    /** @param {Compaction} next */
    showCompaction(next) {
      compaction = next;
      renderEditor();
    },
  };
}
