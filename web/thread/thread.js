// The scrollable message list, with pagination and live updates.

import { createQueue } from "../api/queue.js";
import { requiresFullReload } from "../conversation/store.js";
import { highlightMatches } from "../search/highlights.js";
import { onClick, renderLoadError, showToast } from "../ui/actions.js";
import { askConfirmation } from "../ui/dialog.js";
import { renderTemplate, setVisibility } from "../ui/dom.js";
import { t } from "../ui/i18n.js";
import { createKeyedList } from "../ui/list.js";
import { createContinuationButtons, switchBranch } from "./branches.js";
import { buildMessageViews } from "./message-view.js";
import { createMessageRow } from "./message.js";
import { fetchMessage, MessageRange } from "./range.js";
import { createSummaryRow } from "./summary.js";
import { createViewport } from "./viewport.js";

/** @param {import("../conversation/store.js").ConversationStore} store */
export function createThread(store) {
  const ui = renderTemplate("thread");
  const range = new MessageRange(store.id);
  const viewport = createViewport(ui.scroller, ui.list);
  const list = createKeyedList(
    ui.list,
    (/** @type {import("./message-view.js").MessageView} */ message) =>
      message.summaryOf
        ? createSummaryRow(store, () =>
            enqueue(() => setIncludesFolded(!range.includesFolded, message.id)),
          )
        : createMessageRow(message.id, store, {
            preserveScrollPosition: (updateDom) =>
              viewport.preserveScrollPosition(updateDom, !range.hasNewer),
            switchAlternative,
          }),
  );
  const enqueue = createQueue((error) => {
    setVisibility(ui, { loading: false });
    ui.errorNotice.replaceChildren(renderLoadError(error, () => enqueue(reloadRange)));
  });
  const continuationButtons = createContinuationButtons(store);
  const isFollowingEnd = () => !range.hasNewer && viewport.isAtEnd();

  function renderThread(followEnd = !range.hasNewer) {
    viewport.preserveScrollPosition(() => {
      list.setItems(buildMessageViews(range, store));
      continuationButtons.updateButtons();
      setVisibility(ui, {
        older: range.hasOlder,
        newer: range.hasNewer,
        end: !range.hasNewer,
        folded: range.includesFolded,
      });
    }, followEnd);
  }

  /** @param {boolean} [followEnd] */
  function showLoadedRange(followEnd) {
    renderThread(followEnd);
    setVisibility(ui, { loading: false, empty: !range.messages.length && !range.hasOlder });
    ui.errorNotice.replaceChildren();
    requestAnimationFrame(handleScroll);
  }

  function handleScroll() {
    setVisibility(ui, { latest: !isFollowingEnd() });
    if (range.hasOlder && viewport.isNearStart()) enqueue(loadOlderPage);
    if (range.hasNewer && viewport.isNearEnd()) enqueue(loadNewerPage);
  }

  async function loadOlderPage() {
    if (!range.hasOlder || !viewport.isNearStart()) return;
    await range.loadOlder();
    showLoadedRange();
  }

  async function loadNewerPage() {
    if (!range.hasNewer || !viewport.isNearEnd()) return;
    await range.loadNewer();
    showLoadedRange(false);
  }

  async function jumpToLatest() {
    await range.loadLatest();
    showLoadedRange();
    viewport.scrollToEnd();
  }

  async function loadAddedMessages() {
    if (!isFollowingEnd()) {
      range.hasNewer = true;
      renderThread();
      return loadNewerPage();
    }
    await range.loadNewer();
    if (range.hasNewer) await jumpToLatest();
    else showLoadedRange();
  }

  async function reloadRange() {
    const anchorId = !isFollowingEnd() && viewport.getFirstVisibleId();
    // The user can scroll during the request, so the end is followed only if it is still in view.
    await (anchorId ? range.loadAround(anchorId) : range.loadLatest());
    showLoadedRange(!anchorId);
  }

  /**
   * @param {boolean} includesFolded
   * @param {string} messageId The message to scroll into view afterwards.
   */
  async function setIncludesFolded(includesFolded, messageId) {
    range.includesFolded = includesFolded;
    await range.loadAround(messageId);
    showLoadedRange(false);
    // Source messages precede their summary, so centering its header makes them visible above it.
    list.rows.get(messageId)?.root.querySelector("header")?.scrollIntoView({ block: "center" });
  }

  /**
   * @param {string} id
   * @param {string} [query] The search query whose matches are highlighted.
   */
  async function revealMessage(id, query) {
    if (!list.rows.has(id)) {
      const message = await fetchMessage(id);
      if (!message || message.branch) return showToast(t("thread.gone"));
      await setIncludesFolded(range.includesFolded || Boolean(message.foldedBy), id);
    }
    const row = list.rows.get(id)?.root;
    row?.scrollIntoView({ block: "start" });
    row?.focus({ preventScroll: true });
    if (row && query) revealMatches(row, query);
  }

  /**
   * @param {import("./message-view.js").MessageView} message
   * @param {"previous" | "next"} direction
   */
  async function switchAlternative({ id, alternatives, precedesSummary }, direction) {
    if (precedesSummary) await askConfirmation("unfold");
    const switched = switchBranch(alternatives?.[direction]);
    // Enqueue before the switch's change events arrive, because they would scroll to the end.
    enqueue(async () => {
      if (!(await switched.catch(() => false))) return;
      const next = await range.reloadFrom(id);
      showLoadedRange(false);
      const buttons = list.rows.get(next?.id)?.root.querySelectorAll(".alternatives :enabled");
      /** @type {HTMLElement[]} */ ([...(buttons ?? [])])
        .at(direction === "next" ? -1 : 0)
        ?.focus();
    });
    return switched;
  }

  store.onChange((change) => {
    const ids = change.messages.map((message) => message.id);
    if (requiresFullReload(change)) enqueue(reloadRange);
    else if (change.kind === "MESSAGES_ADDED") enqueue(loadAddedMessages);
    else if (change.kind === "MESSAGES_UPDATED" || change.kind === "MESSAGES_DELETED") {
      enqueue(async () => {
        await range.refetchMessages([...ids, ...range.removeMessages(change.removedIds)]);
        showLoadedRange();
      });
    }
  });
  ui.end.append(continuationButtons.root);
  store.watchOverview(() => renderThread());
  store.signal.addEventListener("abort", () => list.setItems([]));
  ui.scroller.addEventListener("scroll", handleScroll, { passive: true });
  onClick(ui.latest, () => enqueue(jumpToLatest));
  onClick(ui.folded, () =>
    enqueue(() => {
      range.includesFolded = false;
      return reloadRange();
    }),
  );
  enqueue(reloadRange);

  return {
    root: ui.root,
    showLatest: () => isFollowingEnd() || enqueue(jumpToLatest),
    revealMessage: (/** @type {string} */ id, query = "") =>
      enqueue(() => revealMessage(id, query)),
  };
}

/**
 * Highlights the matches of `query` in `row`, expands collapsed content, and scrolls to the first
 * match.
 * @param {HTMLElement} row
 * @param {string} query
 */
function revealMatches(row, query) {
  for (const part of row.querySelectorAll(".prose, .collapsible pre")) {
    highlightMatches(part, query);
  }
  /** @type {HTMLElement | null} */ (row.querySelector(".clamped ~ .link"))?.click();
  const firstHighlight = row.querySelector("mark");
  firstHighlight?.closest("details")?.setAttribute("open", "");
  firstHighlight?.scrollIntoView({ block: "center" });
}
