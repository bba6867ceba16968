// The fidelity report of a preview. Clicking an omitted message or a missing detail adds the
// server's quote of it, with date and speaker, to the summary.

import { onClick } from "../ui/actions.js";
import { renderTemplate, renderWithTexts, setTexts, setVisibility } from "../ui/dom.js";
import { t } from "../ui/i18n.js";
import { createKeyedList } from "../ui/list.js";

/** @param {FidelityDetail} detail */
const getQuote = ({ text, quote }) => quote ?? text;

/**
 * @param {import("../ui/dom.js").TemplateRefs} ui
 * @param {(quotes: string[]) => Promise<unknown>} addQuotes
 */
export function createFidelityPanel(ui, addQuotes) {
  /** @type {FidelityDetail[]} */
  let currentOmissions = [];

  /**
   * @param {HTMLElement} container
   * @param {string} templateId
   */
  function createDetailList(container, templateId) {
    const list = createKeyedList(container, (/** @type {FidelityDetail & Identified} */ detail) => {
      const { root, button, text } = renderTemplate(templateId);
      text.textContent = detail.text;
      button.setAttribute("aria-label", t("preview.addBack", { text: detail.text }));
      button.dataset.tip = getQuote(detail);
      onClick(button, () => addQuotes([getQuote(detail)]));
      return { root, update() {} };
    });
    return (/** @type {FidelityDetail[]} */ details) =>
      list.setItems(details.map((detail) => ({ ...detail, id: detail.text + detail.quote })));
  }

  const showOmissions = createDetailList(ui.omissions, "omission");
  const showMissing = createDetailList(ui.missing, "missing-detail");
  onClick(ui.addAll, () => addQuotes(currentOmissions.map(getQuote)));

  /** @param {Compaction["fidelity"]} fidelity */
  return (fidelity) => {
    const { total = 0, kept = 0, omissionCount = 0 } = fidelity ?? {};
    const { omissions = [], missing = [], unsupported = [] } = fidelity ?? {};
    currentOmissions = omissions;
    showOmissions(omissions);
    showMissing(missing);
    ui.unsupported.replaceChildren(
      ...unsupported.map((detail) => renderWithTexts("list-item", { root: detail.text })),
    );
    setTexts(ui, {
      omissionCount: t("preview.omitted", { count: omissionCount }),
      addAll: omissions.length > 1 && t("preview.addAll", { count: omissions.length }),
      kept: t("preview.kept", { kept, count: total }),
    });
    setVisibility(ui, {
      omitted: omissions.length,
      missingSection: missing.length,
      complete: total && !missing.length,
      unsupportedSection: unsupported.length,
    });
  };
}
