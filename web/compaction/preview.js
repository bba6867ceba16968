// The preview of a ready compaction: warnings, statistics, summary text and fidelity report.

import { onClick } from "../ui/actions.js";
import { renderTemplate, renderWithTexts, setVisibility } from "../ui/dom.js";
import { formatNumber } from "../ui/i18n.js";
import { createEditor } from "./editor.js";
import { createFidelityPanel } from "./fidelity.js";
import { formatPromptChange, formatSavings, showStatistics } from "./record.js";

/** @param {(compaction: Compaction) => void} onEdited */
export function createPreview(onEdited) {
  const ui = renderTemplate("preview");
  const editor = createEditor(ui, onEdited);
  const showFidelity = createFidelityPanel(ui, async (quotes) => {
    // Quotes are prepended, because a summary ends with the unanswered request.
    await editor.saveSummary((text) =>
      [...quotes.filter((quote) => !text.includes(quote)), text].join("\n\n"),
    );
    ui.text.scrollTop = 0;
  });

  onClick(ui.fullscreen, () => {
    const isFullscreen = ui.root.closest("dialog")?.classList.toggle("fullscreen");
    ui.fullscreen.setAttribute("aria-pressed", String(isFullscreen));
  });

  return {
    root: ui.root,
    editor,
    /** @param {Compaction} compaction */
    showCompaction(compaction) {
      editor.showCompaction(compaction);
      showFidelity(compaction.fidelity);
      ui.warnings.replaceChildren(
        ...compaction.warnings.map((text) => renderWithTexts("warning", { text })),
      );
      renderStatistics(ui, compaction);
    },
  };
}

/**
 * @param {import("../ui/dom.js").TemplateRefs} ui
 * @param {Compaction} compaction
 */
function renderStatistics(ui, compaction) {
  const { summary, stale, tokensSaved, promptTokensBefore, promptTokensAfter } = compaction;
  showStatistics(ui.figures, [
    ["preview.characters", formatNumber(compaction.characters ?? 0)],
    ["preview.tokens", formatNumber(compaction.tokensAfter ?? 0)],
    ["record.saved", formatSavings(compaction)],
    ["preview.prompt", formatPromptChange(compaction)],
  ]);
  const promptTokensSaved = promptTokensBefore - (promptTokensAfter ?? promptTokensBefore);
  const sourceTokensSaved = tokensSaved ?? 0;
  setVisibility(ui, {
    figures: summary && !stale,
    lessGain: !stale && sourceTokensSaved > 0 && promptTokensSaved < sourceTokensSaved,
  });
}
