// Notices about the prompt and about compactions, each with an optional action button.

import { getPendingCompactions, openCompaction } from "../compaction/dialog.js";
import { openPrompt } from "../context/prompt.js";
import { openSettings } from "../context/settings.js";
import { onClick } from "../ui/actions.js";
import { renderTemplate, setTexts } from "../ui/dom.js";
import { formatPercent, t } from "../ui/i18n.js";
import { createKeyedList } from "../ui/list.js";

/** @typedef {import("./store.js").ConversationStore} ConversationStore */
/**
 * @typedef {object} Notice
 * @property {string} id
 * @property {string} tone
 * @property {string} text
 * @property {string} [action]
 * @property {(store: ConversationStore) => void} [onAction]
 */

/** @param {ConversationStore} store */
export function createNotices(store) {
  const { root } = renderTemplate("conversation-notices");
  const list = createKeyedList(root, (/** @type {Notice} */ notice) => {
    const ui = renderTemplate("conversation-notice");
    onClick(ui.action, () => notice.onAction?.(store));
    return {
      root: ui.root,
      update(next) {
        notice = next;
        ui.root.dataset.tone = notice.tone;
        setTexts(ui, { text: notice.text, action: notice.action });
      },
    };
  });
  store.watchOverview((overview) => {
    const notices = [getPromptNotice(overview), getAutoCompactionNotice(overview)];
    const previews = getPendingCompactions(overview).map(getPreviewNotice);
    list.setItems([...notices.flatMap((notice) => notice ?? []), ...previews]);
  });
  return root;
}

/**
 * @param {Overview} overview
 * @returns {Notice | undefined}
 */
function getPromptNotice({ context, compactions }) {
  const notice = { id: "prompt", tone: "warning", text: context.warnings.join(" ") };
  if (!context.fits) {
    return { ...notice, tone: "danger", action: t("notice.settings"), onAction: openSettings };
  }
  const [latest] = compactions.nodes.filter(({ blockIds }) => !blockIds);
  const isInProgress = latest?.status === "RUNNING" || latest?.status === "READY";
  if (context.shouldCompact && context.compactionCanHelp && !isInProgress) {
    const advice = t("notice.suggest", {
      share: formatPercent(context.unfoldedTokens / context.tokenBudget),
    });
    const text = `${notice.text} ${advice}`.trim();
    return { ...notice, text, action: t("notice.compact"), onAction: openCompaction };
  }
  if (notice.text) return { ...notice, action: t("notice.prompt"), onAction: openPrompt };
}

/**
 * @param {Overview} overview
 * @returns {Notice | undefined}
 */
function getAutoCompactionNotice({ context, compactions }) {
  const [latest] = compactions.nodes.filter(({ blockIds }) => !blockIds);
  if (!latest?.automatic) return;
  const { id, status, error } = latest;
  if (status === "RUNNING") return { id, tone: "info", text: t("notice.automatic") };
  if (error && context.shouldCompact) {
    return { id, tone: "danger", text: t("notice.automaticFailed", { error: error.message }) };
  }
}

/**
 * @param {CompactionState} compaction
 * @returns {Notice}
 */
function getPreviewNotice({ id, status, stale, blockIds }) {
  const state = status === "FAILED" || status === "RUNNING" ? status : stale ? "stale" : "READY";
  const subject = blockIds ? t("count.blocks", { count: blockIds.length }) : t("notice.messages");
  return {
    id,
    tone: { RUNNING: "info", READY: "info", stale: "warning", FAILED: "danger" }[state],
    text: t(`notice.${state}`, { subject }),
    action: t("notice.review"),
    onAction: (store) => openCompaction(store, { compactionId: id }),
  };
}
