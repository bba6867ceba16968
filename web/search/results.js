// Message search in one conversation or in all conversations. Each result links to its message.

import { executeOperation } from "../api/client.js";
import { createQueue } from "../api/queue.js";
import { buildConversationLink } from "../shell/route.js";
import { getPlainText } from "../thread/content.js";
import { openDialog } from "../ui/dialog.js";
import { renderTemplate, setTexts } from "../ui/dom.js";
import { formatTimestamp, joinLabels, t } from "../ui/i18n.js";
import { createKeyedList } from "../ui/list.js";
import { extractExcerpt, highlightMatches } from "./highlights.js";

const MAX_RESULTS = 30;
const SEARCH_FIELD = `searchMessages(query: $query, first: ${MAX_RESULTS}) {
  id role content chatMessage createdAt foldedBy { id } conversation { id title }
}`;
const SEARCH_ALL = `query Search($query: String!) { ${SEARCH_FIELD} }`;
const SEARCH_CONVERSATION = `query SearchWithin($id: ID!, $query: String!) { conversation(id: $id) { ${SEARCH_FIELD} } }`;

/** @typedef {Pin & {createdAt: string, conversation: {id: string, title: string}}} SearchHit */

/**
 * Creates a result list that is refreshed whenever the value of `input` changes.
 * @param {HTMLInputElement} input
 * @param {string} [conversationId] Restricts the search to one conversation.
 */
export function createSearchResults(input, conversationId) {
  const ui = renderTemplate("search-results");
  const list = createKeyedList(ui.list, createHitRow);
  const enqueue = createQueue((error) => setTexts(ui, { status: error.message }));
  const refreshResults = () => enqueue(runSearch);
  let query = "";

  async function runSearch() {
    query = input.value.trim();
    const data =
      query &&
      (await executeOperation(conversationId ? SEARCH_CONVERSATION : SEARCH_ALL, {
        id: conversationId,
        query,
      }));
    /** @type {SearchHit[]} */
    const hits = (data.conversation ?? data).searchMessages ?? [];
    const count = hits.length;
    list.setItems(hits);
    const status = count === MAX_RESULTS ? "search.best" : count ? "search.found" : "search.none";
    setTexts(ui, { status: query && t(status, { count }) });
  }

  function createHitRow() {
    const row = renderTemplate("search-result");
    return {
      root: row.root,
      /** @param {SearchHit} hit */
      update(hit) {
        const { role, conversation, createdAt, foldedBy } = hit;
        const link = buildConversationLink(conversation.id, { message: hit.id, find: query });
        row.link.setAttribute("href", link);
        row.excerpt.textContent = extractExcerpt(getPlainText(hit), query);
        highlightMatches(row.excerpt, query);
        setTexts(row, {
          title: !conversationId && conversation.title,
          metadata: joinLabels(
            t(`role.${role}`),
            foldedBy && t("promptStatus.folded"),
            formatTimestamp(createdAt),
          ),
        });
      },
    };
  }

  input.addEventListener("input", refreshResults);
  return { root: ui.root, refreshResults };
}

/** @param {string} conversationId */
export function openSearch(conversationId) {
  const { ui } = openDialog("search-dialog", t("search.within"));
  ui.root.append(
    createSearchResults(/** @type {HTMLInputElement} */ (ui.query), conversationId).root,
  );
}
