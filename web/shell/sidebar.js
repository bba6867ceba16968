// The conversation list. On a narrow screen it is a drawer.

import { executeOperation } from "../api/client.js";
import { createQueue } from "../api/queue.js";
import { createSearchResults } from "../search/results.js";
import { onClick, renderLoadError } from "../ui/actions.js";
import { renderTemplate, setTexts, setVisibility } from "../ui/dom.js";
import { formatTimestamp, t } from "../ui/i18n.js";
import { createKeyedList } from "../ui/list.js";
import { openImport } from "./import.js";
import { buildConversationLink, getRouteParameter } from "./route.js";
import { signOut } from "./signin.js";
import { toggleTheme } from "./theme.js";
import { openNewConversation } from "./welcome.js";

/** @typedef {{id: string, title: string, updatedAt: string}} ConversationListItem */

const LIST = `query Conversations($search: String, $after: String) {
  conversations(first: 50, search: $search, after: $after) {
    nodes { id title updatedAt }
    pageInfo { hasNextPage endCursor }
  }
}`;

/** @param {string} group */
export function createSidebar(group) {
  const ui = renderTemplate("sidebar");
  setTexts(ui, { group });
  const searchInput = /** @type {HTMLInputElement} */ (ui.search);
  const list = createKeyedList(ui.list, createConversationRow);
  const enqueue = createQueue((error) =>
    ui.errorNotice.replaceChildren(renderLoadError(error, refreshSidebar)),
  );
  const results = createSearchResults(searchInput);
  let pageCount = 1;

  function refreshSidebar() {
    results.refreshResults();
    return enqueue(loadConversations);
  }

  async function loadConversations() {
    const query = searchInput.value.trim();
    /** @type {ConversationListItem[]} */
    const items = [];
    let pageInfo = { hasNextPage: true, endCursor: null };
    for (let page = 0; page < pageCount && pageInfo.hasNextPage; page++) {
      const variables = { search: query || null, after: pageInfo.endCursor };
      const { conversations } = await executeOperation(LIST, variables);
      items.push(...conversations.nodes);
      pageInfo = conversations.pageInfo;
    }
    list.setItems(items);
    ui.errorNotice.replaceChildren();
    setVisibility(ui, { more: pageInfo.hasNextPage });
    setTexts(ui, { empty: !items.length && t(query ? "list.noMatch" : "list.empty") });
  }

  searchInput.addEventListener("input", () => {
    pageCount = 1;
    enqueue(loadConversations);
  });
  // An active search filter could hide the new conversation.
  addEventListener("conversationsadded", () => {
    searchInput.value = "";
    refreshSidebar();
  });
  onClick(ui.more, () => {
    pageCount++;
    return refreshSidebar();
  });
  onClick(ui.create, openNewConversation);
  onClick(ui.import, openImport);
  onClick(ui.theme, toggleTheme);
  onClick(ui.signOut, signOut);
  ui.root.addEventListener("click", ({ target }) => {
    if (target instanceof Element && target.closest("a")) ui.root.togglePopover(false);
  });
  for (const type of ["conversationschanged", "focus"]) addEventListener(type, refreshSidebar);
  ui.more.after(results.root);
  return { root: ui.root, refreshSidebar };
}

function createConversationRow() {
  const ui = renderTemplate("conversation-row");
  return {
    root: ui.root,
    /** @param {ConversationListItem} entry */
    update({ id, title, updatedAt }) {
      setTexts(ui, { title, time: formatTimestamp(updatedAt) });
      ui.link.setAttribute("href", buildConversationLink(id));
      ui.link.setAttribute(
        "aria-current",
        String(id === getRouteParameter("conversation") && "page"),
      );
    },
  };
}
