// The compaction dialog: options on the left, and progress or the preview on the right. The server
// stores the compaction and the URL contains its id, so a reload restores the dialog.

import { createQueue } from "../api/queue.js";
import { setRouteParameter } from "../shell/route.js";
import { onClick, onSubmit, showToast } from "../ui/actions.js";
import { askConfirmation, openDialog } from "../ui/dialog.js";
import { setTexts, setVisibility } from "../ui/dom.js";
import { formatPercent, t } from "../ui/i18n.js";
import { guardUnload } from "../ui/unsaved.js";
import * as api from "./operations.js";
import { createOptionsForm } from "./options.js";
import { createPreview } from "./preview.js";
import {
  formatPromptChange,
  formatSourceCount,
  isSkipped,
  renderSkippedWarning,
} from "./record.js";

/** @param {{status: CompactionStatus}} compaction */
const isOpen = ({ status }) => status === "RUNNING" || status === "READY" || status === "FAILED";

/** @param {string[] | null | undefined} blockIds */
const getScopeKey = (blockIds) => [...(blockIds ?? [])].sort().join();

/**
 * Returns the manual compactions that are neither confirmed nor cancelled. Only the latest
 * compaction of the messages, and of each set of blocks, is considered.
 * @param {Overview} overview
 */
export function getPendingCompactions({ compactions }) {
  const manualCompactions = compactions.nodes.filter(({ automatic }) => !automatic).reverse();
  const latestByScope = new Map(
    manualCompactions.map((compaction) => [getScopeKey(compaction.blockIds), compaction]),
  );
  return [...latestByScope.values()].filter(isOpen);
}

/**
 * Opens the dialog for `compactionId`, or for `blocks`, or by default for the messages. A pending
 * compaction with the same scope is resumed.
 * @param {import("../conversation/store.js").ConversationStore} store
 * @param {{blocks?: Block[], compactionId?: string}} [scope]
 */
export function openCompaction(store, { blocks, compactionId } = {}) {
  const { ui, dialog, closed } = openDialog(
    "compaction-dialog",
    t("compaction.title"),
    hasUnusedInstructions,
  );
  const options = createOptionsForm(ui, store);
  const preview = createPreview(showCompaction);
  const { editor } = preview;
  const showError = (/** @type {Error} */ error) => setTexts(ui, { errorNotice: error.message });
  const enqueue = createQueue(showError);
  const blockIds = blocks?.map((block) => block.id);
  let id =
    compactionId ??
    getPendingCompactions(store.overview).find(
      (compaction) => getScopeKey(compaction.blockIds) === getScopeKey(blockIds),
    )?.id;
  /** @type {Compaction | undefined} */
  let compaction;
  let progressSubscription = new AbortController();

  /** @param {Compaction | null} next */
  function showCompaction(next) {
    if (closed.aborted) return;
    if (next) preview.showCompaction(next);
    // If another client ended the compaction, an unsaved edit stays visible so that it can be
    // copied.
    if (!next || !(isOpen(next) || editor.isUnsaved())) return dialog.close();
    if (!compaction) options.writeValues(next);
    if (next.status !== "RUNNING") progressSubscription.abort();
    else if (compaction?.status !== "RUNNING") subscribeToProgress(next.id);
    const hasStateChanged = next.status !== compaction?.status || next.stale !== compaction.stale;
    compaction = next;
    id = next.id;
    setRouteParameter("compaction", id);
    renderStatus(ui, next);
    renderOptions();
    // On a narrow screen the panel is below the options.
    if (hasStateChanged) ui.panel.scrollIntoView();
  }

  /** @returns {boolean} */
  function hasUnusedInstructions() {
    const { instructions } = options.readValues();
    return Boolean(instructions) && instructions !== compaction?.instructions;
  }

  function renderOptions() {
    const hasUnusedOptions = compaction?.status === "READY" && options.differsFrom(compaction);
    setVisibility(ui, { unused: hasUnusedOptions });
    ui.regenerate.classList.toggle("primary", hasUnusedOptions);
  }

  /** @param {string} id */
  function subscribeToProgress(id) {
    progressSubscription = new AbortController();
    renderProgress(ui, { stage: "QUEUED", fraction: 0, draft: "" });
    const signal = AbortSignal.any([progressSubscription.signal, closed]);
    api.subscribeToProgress(id, signal, handleProgress, showError);
  }

  /** @param {CompactionProgress} progress */
  function handleProgress(progress) {
    renderProgress(ui, progress);
    if (progress.stage === "FINISHED") enqueue(refetchCompaction);
  }

  async function refetchCompaction() {
    if (!id) return;
    const previous = compaction;
    const fetched = await api.fetchCompaction({ id });
    // If a mutation's response arrived during the request, `fetched` may be stale.
    if (compaction === previous) showCompaction(fetched);
    else enqueue(refetchCompaction);
  }

  async function generateSummary() {
    if (editor.isEdited()) await askConfirmation("regenerate");
    await editor.backUpEdit();
    showCompaction(
      await (id
        ? api.regenerateCompaction({ id, ...options.readValues() })
        : api.startCompaction({ id: store.id, input: { ...options.readValues(), blockIds } })),
    );
    // A fast attempt can finish, and publish its event, before the mutation's response arrives.
    enqueue(refetchCompaction);
  }

  async function confirmCompaction() {
    await editor.saveSummary();
    if (!compaction) return;
    const { id, version, size, promptTokensAfter } = compaction;
    const budget = store.overview.context.tokenBudget;
    if (options.differsFrom(compaction)) {
      await askConfirmation("unusedOptions", { size: t(`size.${size}`) });
    }
    if (promptTokensAfter && promptTokensAfter > budget) {
      await askConfirmation("overflow", { tokens: promptTokensAfter, budget });
    }
    const applied = await api
      .confirmCompaction({ id, ifVersion: version })
      .finally(() => enqueue(refetchCompaction));
    clearDraftsAndClose();
    showToast(t("compaction.done", { change: formatPromptChange(applied) }));
  }

  async function stopGeneration() {
    if (id && compaction?.status === "RUNNING") showCompaction(await api.stopCompaction({ id }));
  }

  async function cancelCompaction() {
    // Stop first: a running regeneration hides the preview that cancelling would discard.
    await stopGeneration();
    if (editor.isEdited()) await askConfirmation("cancelPreview");
    if (id && (!compaction || isOpen(compaction))) await api.cancelCompaction({ id });
    clearDraftsAndClose();
  }

  function clearDraftsAndClose() {
    editor.clearDrafts();
    dialog.close();
  }

  onSubmit(ui.options, generateSummary);
  onClick(ui.renew, generateSummary);
  onClick(ui.stop, stopGeneration);
  onClick(ui.confirm, confirmCompaction);
  onClick(ui.cancel, cancelCompaction);
  ui.options.addEventListener("input", renderOptions);
  closed.addEventListener("abort", () => setRouteParameter("compaction", null));
  guardUnload(editor.isUnsaved, store.signal);

  ui.preview.append(preview.root);
  setVisibility(ui, { keepRecent: !blocks });
  setTexts(ui, { scope: t(blocks ? "compaction.aboutBlocks" : "compaction.aboutMessages") });
  ui.skipped.replaceChildren(...renderSkippedWarning(blocks?.filter(isSkipped) ?? []));
  // Any change may make the preview stale, or alter the next prompt.
  store.watchOverview(() => enqueue(refetchCompaction), closed);
}

/**
 * @param {import("../ui/dom.js").TemplateRefs} ui
 * @param {Compaction} compaction
 */
function renderStatus(ui, compaction) {
  const { status, stale, summary, error, blockIds, skippedBlocks, tokensBefore } = compaction;
  const [running, ready, open] = [status === "RUNNING", status === "READY", isOpen(compaction)];
  setTexts(ui, {
    scope: t("compaction.scope", { sources: formatSourceCount(compaction), tokens: tokensBefore }),
    errorNotice: open ? !running && error?.message : t("compaction.ended"),
    staleText: t(summary === null ? "compaction.erased" : "compaction.stale"),
  });
  setVisibility(ui, {
    placeholder: false,
    keepRecent: !blockIds,
    generate: false,
    regenerate: true,
    progress: running,
    stale: ready && stale,
    preview: ready || !open,
  });
  ui.skipped.replaceChildren(...renderSkippedWarning(skippedBlocks));
  ui.regenerate.toggleAttribute("disabled", running || !open);
  ui.confirm.toggleAttribute("disabled", !ready || stale);
}

/**
 * @param {import("../ui/dom.js").TemplateRefs} ui
 * @param {CompactionProgress} progress
 */
function renderProgress(ui, { stage, fraction, draft }) {
  setTexts(ui, { stage: t(`stage.${stage}`), fraction: formatPercent(fraction), draft });
  ui.bar.setAttribute("value", String(fraction));
  ui.draft.scrollTop = ui.draft.scrollHeight;
}
