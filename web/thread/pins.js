// The strip of pinned messages above the thread.

import { executeOperation } from "../api/client.js";
import { onClick } from "../ui/actions.js";
import { renderTemplate, setTexts } from "../ui/dom.js";
import { t } from "../ui/i18n.js";
import { createKeyedList } from "../ui/list.js";
import { getPlainText } from "./content.js";
import { PIN_LIMIT } from "./message-view.js";

const EXCERPT_CHARACTERS = 100;

const PIN = `mutation Pin($id: ID!) { pinMessage(id: $id) { id } }`;
const UNPIN = `mutation Unpin($id: ID!) { unpinMessage(id: $id) { id } }`;

/**
 * @param {string} id
 * @param {boolean} pinned
 */
export function setPinned(id, pinned) {
  return executeOperation(pinned ? PIN : UNPIN, { id });
}

/**
 * @param {import("../conversation/store.js").ConversationStore} store
 * @param {(id: string) => unknown} revealMessage
 */
export function createPins(store, revealMessage) {
  const ui = renderTemplate("pins");
  const cards = createKeyedList(ui.list, (/** @type {Pin} */ pin) => {
    const card = renderTemplate("pin-card");
    onClick(card.open, () => revealMessage(pin.id));
    onClick(card.unpin, () => setPinned(pin.id, false));
    return {
      root: card.root,
      update(next) {
        pin = next;
        setTexts(card, { author: t(`role.${pin.role}`), excerpt: getExcerpt(pin) });
      },
    };
  });

  store.watchOverview(({ pinnedMessages, pinCount }) => {
    ui.root.hidden = pinCount === 0;
    setTexts(ui, { count: t("pins.count", { count: pinCount, limit: PIN_LIMIT }) });
    // A tool exchange counts as one pin, and is represented by the message with the tool calls.
    cards.setItems(pinnedMessages.filter(({ role }) => role !== "TOOL"));
  });
  return ui.root;
}

/** @param {Pin} pin */
function getExcerpt(pin) {
  let excerpt = "";
  let graphemeCount = 0;
  for (const { segment } of new Intl.Segmenter().segment(getPlainText(pin))) {
    if (graphemeCount++ === EXCERPT_CHARACTERS) return `${excerpt}…`;
    excerpt += segment;
  }
  return excerpt;
}
