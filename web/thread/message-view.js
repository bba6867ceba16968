// Derives each message's view state: its status in the next prompt, and the actions available.

export const PIN_LIMIT = 5;

/**
 * @typedef {object} MessageViewState
 * @property {"sent" | "recalled" | "outside" | "folded"} promptStatus
 * @property {boolean} startsWindow
 * @property {boolean} isPinLimitReached
 * @property {boolean} canRegenerate
 * @property {boolean} precedesSummary Whether branching here would undo a compaction.
 * @property {boolean} areSourcesShown
 */
/** @typedef {Message & MessageViewState} MessageView */

/** @param {Message} message */
function isPlainReply({ role, chatMessage, foldedBy }) {
  return role === "ASSISTANT" && !chatMessage.tool_calls?.length && !foldedBy;
}

/**
 * @param {import("./range.js").MessageRange} range
 * @param {import("../conversation/store.js").ConversationStore} live
 * @returns {MessageView[]}
 */
export function buildMessageViews({ messages, includesFolded }, { overview, models }) {
  const { context, latest, pinCount } = overview;
  const sentIds = new Set(context.messages.map(({ id }) => id));
  const recalledIds = new Set(context.recalled.map(({ id }) => id));
  const latestId = latest.nodes[0]?.id;
  const latestIndex = messages.findIndex(({ id }) => id === latestId);
  const summaryIndex = messages.findIndex(({ summaryOf, foldedBy }) => summaryOf && !foldedBy);

  /**
   * @param {Message} message
   * @param {number} index
   */
  function getPromptStatus({ id, status, foldedBy }, index) {
    if (status === "FAILED") return "outside";
    if (recalledIds.has(id)) return "recalled";
    if (foldedBy) return "folded";
    // A new message can arrive before the overview that includes it. Treat the message as sent, so
    // that "Not sent" does not flash.
    const mayPostdateOverview = !latestId || (latestIndex >= 0 && index >= latestIndex);
    return sentIds.has(id) || mayPostdateOverview || status === "STREAMING" ? "sent" : "outside";
  }

  return messages.map((message, index) => ({
    ...message,
    promptStatus: getPromptStatus(message, index),
    startsWindow: context.omittedMessages > 0 && message.id === context.windowStart?.id,
    isPinLimitReached: pinCount >= PIN_LIMIT,
    canRegenerate: models.length > 0 && message.id === latestId && isPlainReply(message),
    precedesSummary: Boolean(message.foldedBy) || index < summaryIndex,
    areSourcesShown: includesFolded,
  }));
}
