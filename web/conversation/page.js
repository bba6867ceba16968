// One conversation's page: the header, the notices and the two tabs.

import { openCompaction } from "../compaction/dialog.js";
import { createBlocksPanel } from "../context/blocks.js";
import { createMeter } from "../context/meter.js";
import { openSettings } from "../context/settings.js";
import { openSearch } from "../search/results.js";
import { getRouteParameter, setRouteParameter } from "../shell/route.js";
import { createComposer } from "../thread/composer.js";
import { createPins } from "../thread/pins.js";
import { createThread } from "../thread/thread.js";
import { onClick, renderLoadError, showToast } from "../ui/actions.js";
import { closeDialogs } from "../ui/dialog.js";
import { renderTemplate, setTexts } from "../ui/dom.js";
import { formatNumber, joinLabels, t } from "../ui/i18n.js";
import { createMenu } from "./menu.js";
import { createNotices } from "./notices.js";
import { ConversationStore, fetchOverview } from "./store.js";

/**
 * @param {string} id
 * @param {string[]} models
 * @param {AbortSignal} signal
 */
export function createConversationPage(id, models, signal) {
  const { root } = renderTemplate("page-loading");

  function showNotFound() {
    closeDialogs();
    root.replaceChildren(renderTemplate("page-gone").root);
    dispatchEvent(new Event("conversationschanged"));
  }

  async function loadConversation() {
    try {
      const overview = await fetchOverview(id);
      if (signal.aborted) return;
      if (!overview) return showNotFound();
      const store = new ConversationStore(overview, models, signal);
      showConversation(root, store);
      store.subscribeToChanges({
        onDeleted: showNotFound,
        onError: (error) => showToast(error.message),
      });
    } catch (error) {
      root.replaceChildren(renderLoadError(/** @type {Error} */ (error), loadConversation));
    }
  }

  loadConversation();
  return root;
}

/**
 * @param {HTMLElement} container
 * @param {ConversationStore} store
 */
function showConversation(container, store) {
  const ui = renderTemplate("conversation");
  const thread = createThread(store);
  ui.meter.replaceWith(createMeter(store));
  ui.menu.replaceWith(createMenu(store));
  ui.notices.replaceWith(createNotices(store));
  ui.threadPanel.append(
    createPins(store, thread.revealMessage),
    thread.root,
    createComposer(store, thread.showLatest),
  );
  ui.contextPanel.append(createBlocksPanel(store));
  container.replaceChildren(ui.root);

  enableTabs(ui);
  onClick(ui.settings, () => openSettings(store));
  onClick(ui.compact, () => openCompaction(store));
  onClick(ui.search, () => openSearch(store.id));
  const focusComposer = () => ui.threadPanel.querySelector("textarea")?.focus();
  onClick(ui.skip, focusComposer);
  if (!store.overview.latest.totalCount) focusComposer();
  store.watchOverview(({ title, latest, windowSize, model, contextBlocks }) => {
    document.title = t("page.title", { title });
    setTexts(ui, {
      title,
      metadata: joinLabels(
        t("count.messages", { count: latest.totalCount }),
        t("page.window", { size: t(`window.${windowSize}`) }),
        model,
      ),
      blockCount: contextBlocks.length > 0 && formatNumber(contextBlocks.length),
    });
    dispatchEvent(new Event("conversationschanged"));
  });

  const compactionId = getRouteParameter("compaction");
  if (compactionId) openCompaction(store, { compactionId });
  const messageId = getRouteParameter("message");
  if (messageId) thread.revealMessage(messageId, getRouteParameter("find") ?? "");
  // Clear these parameters, so that following the same link again fires `hashchange`.
  setRouteParameter("message", null);
  setRouteParameter("find", null);
}

/** @param {import("../ui/dom.js").TemplateRefs} ui */
function enableTabs(ui) {
  /** @param {boolean} isContextTab */
  function selectTab(isContextTab) {
    for (const name of ["thread", "context"]) {
      const selected = isContextTab === (name === "context");
      ui[`${name}Tab`].setAttribute("aria-selected", String(selected));
      ui[`${name}Tab`].tabIndex = selected ? 0 : -1;
      ui[`${name}Panel`].inert = !selected;
    }
    setRouteParameter("tab", isContextTab ? "context" : null);
  }

  ui.threadTab.onclick = () => selectTab(false);
  ui.contextTab.onclick = () => selectTab(true);
  ui.tabs.onkeydown = ({ key, target }) => {
    if (key !== "ArrowLeft" && key !== "ArrowRight") return;
    const otherTab = target === ui.threadTab ? ui.contextTab : ui.threadTab;
    otherTab.focus();
    otherTab.click();
  };
  selectTab(getRouteParameter("tab") === "context");
}
