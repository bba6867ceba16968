import { ConfirmationDeclined, onSubmit, runAction } from "./actions.js";
import { getField, renderTemplate, setTexts } from "./dom.js";
import { t } from "./i18n.js";
import { createDirtyCheck, guardUnload } from "./unsaved.js";

/**
 * Shows a template in a modal dialog. The returned `closed` signal aborts when the dialog closes.
 * While `isUnsaved` returns true, closing requires confirmation, except by a `data-close` button.
 * @param {string} templateId
 * @param {string} title
 */
export function openDialog(templateId, title, isUnsaved = () => false) {
  const frame = renderTemplate("dialog");
  const ui = renderTemplate(templateId);
  const dialog = /** @type {HTMLDialogElement} */ (frame.root);
  const lifetime = new AbortController();

  /** @param {Event} event */
  function requestClose(event) {
    event.preventDefault();
    if (!isUnsaved()) return dialog.close();
    runAction(frame.close, () => askConfirmation("discard").then(() => dialog.close()));
  }

  frame.title.textContent = title;
  dialog.setAttribute("aria-label", title);
  dialog.classList.add(templateId);
  dialog.append(ui.root);
  ui.root.querySelector("footer")?.before(frame.error);
  for (const button of dialog.querySelectorAll("[data-close]")) {
    button.addEventListener("click", () => dialog.close());
  }
  frame.close.onclick = dialog.oncancel = requestClose;
  // Browsers let a page prevent only the first of consecutive `cancel` events.
  dialog.onkeydown = (event) => {
    if (event.key === "Escape" && !event.isComposing) requestClose(event);
  };
  dialog.addEventListener("close", () => {
    dialog.remove();
    lifetime.abort();
  });
  guardUnload(isUnsaved, lifetime.signal);
  document.body.append(dialog);
  dialog.showModal();
  return { ui, dialog, closed: lifetime.signal };
}

/**
 * Opens a dialog whose template is a form. If `save` throws, the dialog stays open and shows the
 * error.
 * @param {string} templateId
 * @param {string} title
 * @param {(form: HTMLElement, button: HTMLElement | null) => unknown} save
 */
export function openForm(templateId, title, save) {
  const handle = openDialog(templateId, title, () => isDirty());
  const isDirty = createDirtyCheck(handle.ui.root);
  onSubmit(handle.ui.root, async (button) => {
    await save(handle.ui.root, button);
    handle.dialog.close();
  });
  return handle;
}

/**
 * Resolves if the user confirms, and otherwise rejects with `ConfirmationDeclined`.
 * @param {import("./i18n.js").Confirmation} question
 * @param {Record<string, string | number>} [values] Placeholder values. `quote` follows the text.
 * @returns {Promise<void>}
 */
export function askConfirmation(question, values = {}) {
  return new Promise((resolve, reject) => {
    const { ui, closed } = openForm("question-dialog", t(`confirmation.${question}`), () =>
      resolve(),
    );
    setTexts(ui, {
      text: t(`confirmation.${question}.text`, values),
      quote: String(values.quote ?? ""),
      yes: t(`confirmation.${question}.yes`),
    });
    closed.onabort = () => reject(new ConfirmationDeclined());
  });
}

/**
 * @param {{title: string, action: string, value?: string}} options
 * @param {(title: string) => unknown} save
 */
export function openTitleDialog({ title, action, value = "" }, save) {
  const { ui } = openForm("title-dialog", title, (form) =>
    save(getField(form, "title").value.trim()),
  );
  setTexts(ui, { action });
  Object.assign(getField(ui.root, "title"), { value, required: Boolean(value) }).select();
}

/** Closes every open dialog. A dialog with unsaved input asks for confirmation first. */
export function closeDialogs() {
  for (const dialog of document.querySelectorAll("dialog[open]")) {
    dialog.dispatchEvent(new Event("cancel"));
  }
}
