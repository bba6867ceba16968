// The token meter: a ring for the budget utilization, and a bar for the tokens per prompt part.

import { onClick } from "../ui/actions.js";
import { renderTemplate, setTexts } from "../ui/dom.js";
import { formatShortNumber, t } from "../ui/i18n.js";
import { openPrompt } from "./prompt.js";
import { formatUtilization, renderBarSegments } from "./usage.js";

/** @param {import("../conversation/store.js").ConversationStore} store */
export function createMeter(store) {
  const ui = renderTemplate("meter");
  ui.root.dataset.tip = t("meter.open");
  onClick(ui.root, () => openPrompt(store));
  store.watchOverview(({ context }) => {
    const { tokens, tokenBudget, utilization, fits, shouldCompact } = context;
    ui.root.dataset.tone = !fits ? "danger" : shouldCompact ? "warning" : "info";
    ui.root.style.setProperty("--used", String(Math.min(utilization, 1)));
    setTexts(ui, {
      tokens: t("meter.tokens", { tokens, budget: formatShortNumber(tokenBudget) }),
      share: formatUtilization(context),
    });
    ui.bar.replaceChildren(...renderBarSegments(context));
  });
  return ui.root;
}
