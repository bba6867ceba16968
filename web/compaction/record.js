// Formatting and actions that message compactions and block compactions share.

import { executeOperation } from "../api/client.js";
import { askConfirmation } from "../ui/dialog.js";
import { renderTemplate, renderWithTexts, setTexts } from "../ui/dom.js";
import { formatDateTime, formatDuration, formatPercent, joinLabels, t } from "../ui/i18n.js";

export const RECORD_FIELDS = `
  id status automatic edited blockIds size model sourceCount tokensBefore tokensSaved
  promptTokensBefore promptTokensAfter processingMs appliedAt`;
const UNDO = `mutation Undo($id: ID!) { undoCompaction(id: $id) { id } }`;

/** @param {CompactionRecord} record */
export async function undoCompaction(record) {
  const { id, edited } = record;
  await askConfirmation(edited ? "undoEdited" : "undo", { sources: formatSourceCount(record) });
  await executeOperation(UNDO, { id });
}

/** @param {CompactionRecord} record */
export function formatSourceCount({ blockIds, sourceCount }) {
  return t(blockIds ? "count.blocks" : "count.messages", { count: sourceCount });
}

/**
 * @param {HTMLElement} list A `<dl>`.
 * @param {[import("../ui/i18n.js").LocaleKey, string][]} statistics
 */
export function showStatistics(list, statistics) {
  list.replaceChildren(
    ...statistics.map(([key, value]) => renderWithTexts("figure", { name: t(key), value })),
  );
}

/** @param {CompactionRecord} record */
export function formatSavings({ tokensSaved, tokensBefore }) {
  const tokens = tokensSaved ?? 0;
  return t("record.savings", { tokens, share: formatPercent(tokens / tokensBefore) });
}

/** @param {CompactionRecord} record */
export function formatPromptChange({ promptTokensBefore: before, promptTokensAfter: after }) {
  return t("record.change", { before, after: after ?? before });
}

/**
 * @param {import("../ui/dom.js").TemplateRefs} ui Must have a `record` list and an `origin` badge.
 * @param {CompactionRecord} record
 */
export function showRecord(ui, record) {
  setTexts(ui, {
    origin: joinLabels(
      record.automatic && t("record.automatic"),
      record.edited && t("record.edited"),
    ),
  });
  showStatistics(ui.record, [
    ["record.date", record.appliedAt ? formatDateTime(record.appliedAt) : ""],
    ["record.count", formatSourceCount(record)],
    ["record.size", t(`size.${record.size}`)],
    ["record.saved", formatSavings(record)],
    ["record.prompt", formatPromptChange(record)],
    ["record.time", formatDuration(record.processingMs ?? 0)],
  ]);
}

/** @param {Block} block */
export const isSkipped = ({ compactable, enabled }) => !compactable || !enabled;

/**
 * Returns an array with one warning that lists the skipped `blocks`, or an empty array.
 * @param {Pick<Block, "title" | "compactable">[]} blocks
 */
export function renderSkippedWarning(blocks) {
  if (!blocks.length) return [];
  const ui = renderTemplate("skipped-blocks");
  for (const { title, compactable } of blocks) {
    const text = t(compactable ? "skipped.off" : "skipped.live", { title });
    ui.list.append(renderWithTexts("list-item", { root: text }));
  }
  return [ui.root];
}
