// Renders a prompt's token counts by part.

import { renderTemplate, setTexts } from "../ui/dom.js";
import { formatNumber, formatPercent, t } from "../ui/i18n.js";

export const USAGE_FIELDS = `
  tokens tokenBudget fits utilization omittedMessages estimatedCost warnings
  breakdown { systemPrompt blocks summary pins window recall }`;

/** @type {PromptPart[]} */
const PARTS = ["systemPrompt", "blocks", "summary", "pins", "window", "recall"];

/**
 * Formats the budget utilization. An overflow gets a label, because it could round to 100%.
 * @param {PromptUsage} usage
 */
export function formatUtilization({ fits, utilization }) {
  return fits ? formatPercent(utilization) : t("meter.over");
}

/** @param {PromptUsage} usage */
export function renderBarSegments({ breakdown }) {
  return PARTS.filter((part) => breakdown[part] > 0).map((part) => {
    const { root } = renderTemplate("bar-segment");
    root.dataset.part = part;
    root.style.flexGrow = String(breakdown[part]);
    return root;
  });
}

/** @param {PromptUsage} usage */
export function renderLegendEntries({ breakdown }) {
  return PARTS.map((part) => {
    const ui = renderTemplate("legend-entry");
    ui.root.dataset.part = part;
    setTexts(ui, { name: t(`part.${part}`), tokens: formatNumber(breakdown[part]) });
    return ui.root;
  });
}
