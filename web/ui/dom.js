// HTML templates. `data-ref` exposes an element by name, `data-icon` prepends an icon, and
// `data-t`, `data-t-label`, `data-t-tip` and `data-t-placeholder` take locale keys.

import { t } from "./i18n.js";

/** @typedef {Record<string, HTMLElement>} TemplateRefs The `root` and `data-ref` elements. */

/** Fetches the preloaded template files, adds them to the document and localizes them. */
export async function loadTemplates() {
  const links = document.querySelectorAll("link[as=fetch]");
  const files = [...links].map(async (link) => {
    const response = await fetch(/** @type {HTMLLinkElement} */ (link).href);
    return response.text();
  });
  const container = document.createElement("div");
  container.hidden = true;
  container.innerHTML = (await Promise.all(files)).join("");
  document.body.append(container);
  for (const template of container.querySelectorAll("template")) {
    for (const element of template.content.querySelectorAll("*")) {
      if (element instanceof HTMLElement) localizeElement(element);
    }
  }
}

/** @param {HTMLElement} element */
function localizeElement(element) {
  const keys = /** @type {Record<string, import("./i18n.js").LocaleKey | undefined>} */ (
    element.dataset
  );
  if (keys.t) element.textContent = t(keys.t);
  if (keys.tLabel) element.setAttribute("aria-label", t(keys.tLabel));
  if (keys.tTip) setTooltip(element, t(keys.tTip));
  if (keys.tPlaceholder) element.setAttribute("placeholder", t(keys.tPlaceholder));
  if (element.dataset.icon) element.prepend(renderIcon(element.dataset.icon));
}

/**
 * @param {string} id
 * @returns {TemplateRefs}
 */
export function renderTemplate(id) {
  const template = /** @type {HTMLTemplateElement} */ (document.getElementById(id));
  const root = /** @type {HTMLElement} */ (
    document.importNode(template.content, true).firstElementChild
  );
  /** @type {TemplateRefs} */
  const refs = { root };
  for (const element of root.querySelectorAll("[data-ref]")) {
    refs[String(element.getAttribute("data-ref"))] = /** @type {HTMLElement} */ (element);
  }
  return refs;
}

/**
 * Renders the template `id`, applies `texts` with `setTexts`, and returns the root element.
 * @param {string} id
 * @param {Record<string, string>} texts
 */
export function renderWithTexts(id, texts) {
  const refs = renderTemplate(id);
  setTexts(refs, texts);
  return refs.root;
}

/**
 * Sets the text of each element named in `texts`, and hides an element whose text is empty.
 * @param {TemplateRefs} refs
 * @param {Record<string, string | false | null | undefined>} texts
 */
export function setTexts(refs, texts) {
  for (const [name, text] of Object.entries(texts)) {
    if (refs[name].textContent !== (text || "")) refs[name].textContent = text || "";
    refs[name].hidden = !text;
  }
}

/**
 * Sets the content of `element` to `html`, which the server rendered from Markdown and sanitized.
 * The Content Security Policy also blocks inline scripts.
 * @param {HTMLElement} element
 * @param {string} html
 */
export function showMarkdownHtml(element, html) {
  element.innerHTML = html;
  for (const link of element.querySelectorAll("a")) link.target = "_blank";
}

/**
 * Shows each element named in `conditions` if its value is truthy, and hides it otherwise.
 * @param {TemplateRefs} refs
 * @param {Record<string, unknown>} conditions
 */
export function setVisibility(refs, conditions) {
  for (const [name, condition] of Object.entries(conditions)) refs[name].hidden = !condition;
}

/** @param {string} name */
export function renderIcon(name) {
  const { root, shape } = renderTemplate("icon");
  shape.setAttribute("href", `#icon-${name}`);
  return root;
}

/**
 * Sets the tooltip and the accessible name of an icon-only control.
 * @param {HTMLElement} element
 * @param {string} text
 */
export function setTooltip(element, text) {
  element.dataset.tip = text;
  element.setAttribute("aria-label", text);
}

/**
 * Returns the control of `form` named `name`. A radio group's `value` is its checked button's.
 * @param {HTMLElement} form
 * @param {string} name
 */
export function getField(form, name) {
  return /** @type {HTMLInputElement} */ (
    /** @type {HTMLFormElement} */ (form).elements.namedItem(name)
  );
}
