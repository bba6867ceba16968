// Event handling for buttons and forms: busy state, double-submit prevention and error display.

import { renderTemplate } from "./dom.js";

const TOAST_DURATION_MS = 7000;

/** Thrown when the user declines a confirmation. It aborts the action and shows no error. */
export class ConfirmationDeclined extends Error {}

/**
 * @param {HTMLElement} button
 * @param {() => unknown} action
 */
export function onClick(button, action) {
  button.addEventListener("click", () => runAction(button, action));
}

/**
 * @param {HTMLElement} form
 * @param {(button: HTMLElement | null) => unknown} action
 */
export function onSubmit(form, action) {
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    runAction(form, () => action(event.submitter));
  });
}

/**
 * Runs `action` unless `control` is busy. An error is shown in the alert of the enclosing dialog or
 * form, or in a toast if there is no alert.
 * @param {HTMLElement} control
 * @param {() => unknown} action
 */
export async function runAction(control, action) {
  if (control.hasAttribute("aria-busy")) return;
  const alert = (control.closest("dialog") ?? control.closest("form"))?.querySelector(
    ".form-error",
  );
  alert?.replaceChildren();
  control.setAttribute("aria-busy", "true");
  try {
    await action();
  } catch (error) {
    if (error instanceof ConfirmationDeclined) return;
    const { message } = /** @type {Error} */ (error);
    if (alert?.isConnected) alert.textContent = message;
    else showToast(message);
  } finally {
    control.removeAttribute("aria-busy");
  }
}

/** @param {string} text */
export function showToast(text) {
  const ui = renderTemplate("toast");
  ui.text.textContent = text;
  ui.dismiss.onclick = () => ui.root.remove();
  document.getElementById("toasts")?.replaceChildren(ui.root);
  setTimeout(() => ui.root.remove(), TOAST_DURATION_MS);
}

/**
 * Returns an error message with a retry button, to replace content that failed to load.
 * @param {Error} error
 * @param {() => unknown} retry
 */
export function renderLoadError(error, retry) {
  const ui = renderTemplate("failure");
  ui.text.textContent = error.message;
  onClick(ui.retry, retry);
  return ui.root;
}
