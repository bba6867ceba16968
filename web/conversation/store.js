// The state of the open conversation, updated by a subscription. Views render this state, and
// modify it only through mutations.

import { ApiError, executeOperation } from "../api/client.js";
import { createQueue } from "../api/queue.js";
import { startSubscription } from "../api/socket.js";
import { USAGE_FIELDS } from "../context/usage.js";

const OVERVIEW = `query Overview($id: ID!) {
  conversation(id: $id) {
    id title systemPrompt model windowSize windowMode tokenBudget reservedTokens recallTokens
    autoCompaction { threshold size keepRecent }
    pinCount
    pinnedMessages { id role content chatMessage foldedBy { id } }
    contextBlocks { id }
    latest: messages(last: 1) { totalCount nodes { id role status summaryOf { id } } }
    continuation { id }
    compactions(first: 20) { nodes { id status stale automatic blockIds error { message } } }
    context {
      ${USAGE_FIELDS} unfoldedTokens shouldCompact compactionCanHelp
      messages { id } recalled { id } windowStart { id } task { id }
    }
  }
}`;
const CHANGES = `subscription Changes($id: ID!) {
  conversationChanged(id: $id) { kind messages { id } removedIds compaction { id status } }
}`;

/**
 * @param {string} id
 * @returns {Promise<Overview | null>}
 */
export async function fetchOverview(id) {
  try {
    return (await executeOperation(OVERVIEW, { id })).conversation;
  } catch (error) {
    // The conversation was deleted while its fields were being resolved.
    if (error instanceof ApiError && error.code === "NOT_FOUND") return null;
    throw error;
  }
}

export class ConversationStore {
  #events = new EventTarget();

  /**
   * @param {Overview} overview
   * @param {string[]} models The models that the server is allowed to call.
   * @param {AbortSignal} signal Aborts when the user leaves the conversation.
   */
  constructor(overview, models, signal) {
    this.id = overview.id;
    this.overview = overview;
    this.models = models;
    this.signal = signal;
  }

  /** @param {{onDeleted: () => void, onError: (error: Error) => void}} handlers */
  subscribeToChanges({ onDeleted, onError }) {
    const enqueue = createQueue(onError);
    const refetchOverview = async () => {
      const overview = await fetchOverview(this.id);
      if (this.signal.aborted) return;
      if (!overview) return onDeleted();
      this.overview = overview;
      this.#events.dispatchEvent(new Event("overview"));
    };
    startSubscription(
      CHANGES,
      { id: this.id },
      {
        signal: this.signal,
        error: (error) => (error.code === "NOT_FOUND" ? onDeleted() : onError(error)),
        next: ({ conversationChanged: change }) => {
          if (change.kind === "CONVERSATION_DELETED") return onDeleted();
          this.#events.dispatchEvent(new CustomEvent("change", { detail: change }));
          enqueue(refetchOverview);
        },
      },
    );
  }

  /**
   * Calls `listener` immediately, and after each refetch of the overview.
   * @param {(overview: Overview) => void} listener
   */
  watchOverview(listener, signal = this.signal) {
    listener(this.overview);
    this.#events.addEventListener("overview", () => listener(this.overview), { signal });
  }

  /** @param {(change: ConversationChange) => void} listener */
  onChange(listener, signal = this.signal) {
    this.#events.addEventListener(
      "change",
      (event) => listener(/** @type {CustomEvent<ConversationChange>} */ (event).detail),
      { signal },
    );
  }
}

/**
 * Returns whether a change can affect messages or blocks other than those that it lists.
 * @param {ConversationChange} change
 */
export function requiresFullReload({ kind, compaction }) {
  const changesFoldedState = compaction?.status === "APPLIED" || compaction?.status === "UNDONE";
  return kind === "CONVERSATION_UPDATED" || (kind === "COMPACTION_CHANGED" && changesFoldedState);
}
