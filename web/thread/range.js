// The loaded range of a conversation's messages. It is a sliding window of at most
// `MAX_LOADED_MESSAGES`, so the rendering cost is independent of the conversation's length.

import { executeOperation } from "../api/client.js";
import { RECORD_FIELDS } from "../compaction/record.js";

const PAGE_SIZE = 50;
const MAX_LOADED_MESSAGES = 150;

const MESSAGE_FIELDS = `
  id version role content html chatMessage status finishReason pinned tokens createdAt
  alternatives { position count previous { id } next { id } }
  error { message } usage { inputTokens outputTokens cost }
  summaryOf { ${RECORD_FIELDS} } foldedBy { id }`;
const MESSAGES = `query Messages(
  $id: ID!, $first: Int, $after: String, $last: Int, $before: String, $around: ID, $folded: Boolean!
) {
  conversation(id: $id) {
    messages(
      first: $first, after: $after, last: $last, before: $before, around: $around,
      includeFolded: $folded
    ) {
      edges { cursor node { ${MESSAGE_FIELDS} } }
      pageInfo { hasPreviousPage hasNextPage }
    }
  }
}`;
const MESSAGE_BY_ID = `query Message($id: ID!) { node(id: $id) { ... on Message { ${MESSAGE_FIELDS} branch { id } } } }`;

/** @typedef {{cursor: string, node: Message}} Edge */
/** @typedef {{edges: Edge[], pageInfo: {hasPreviousPage: boolean, hasNextPage: boolean}}} Page */

/**
 * @param {string} id
 * @returns {Promise<Message & {branch: Identified | null} | null>}
 */
export async function fetchMessage(id) {
  return (await executeOperation(MESSAGE_BY_ID, { id })).node;
}

export class MessageRange {
  /** @type {Edge[]} */
  #edges = [];
  #conversationId;
  hasOlder = false;
  hasNewer = false;
  /** Whether the range includes the folded source messages of summaries. */
  includesFolded = false;

  /** @param {string} conversationId */
  constructor(conversationId) {
    this.#conversationId = conversationId;
  }

  get messages() {
    return this.#edges.map((edge) => edge.node);
  }

  async loadLatest() {
    this.#replacePage(await this.#fetchPage({ last: PAGE_SIZE }));
  }

  /**
   * Loads the messages around `messageId`, or the latest messages if it is deleted or folded.
   * @param {string} messageId
   */
  async loadAround(messageId) {
    try {
      this.#replacePage(await this.#fetchPage({ around: messageId, first: 2 * PAGE_SIZE }));
    } catch (error) {
      if (/** @type {{code?: string}} */ (error).code !== "NOT_FOUND") throw error;
      await this.loadLatest();
    }
  }

  async loadOlder() {
    if (!this.#edges.length) return this.loadLatest();
    const page = await this.#fetchPage({ last: PAGE_SIZE, before: this.#edges[0].cursor });
    const edges = [...page.edges, ...this.#edges];
    this.#edges = edges.slice(0, MAX_LOADED_MESSAGES);
    this.hasOlder = page.pageInfo.hasPreviousPage;
    this.hasNewer ||= edges.length > MAX_LOADED_MESSAGES;
  }

  async loadNewer() {
    if (!this.#edges.length && this.hasOlder) return this.loadLatest();
    const page = await this.#fetchPage({ first: PAGE_SIZE, after: this.#edges.at(-1)?.cursor });
    const edges = [...this.#edges, ...page.edges];
    this.#edges = edges.slice(-MAX_LOADED_MESSAGES);
    this.hasNewer = page.pageInfo.hasNextPage;
    this.hasOlder ||= edges.length > MAX_LOADED_MESSAGES;
  }

  /** @param {string[]} ids */
  async refetchMessages(ids) {
    const stale = this.#edges.filter((edge) => ids.includes(edge.node.id));
    await Promise.all(
      stale.map(async (edge) => {
        edge.node = (await fetchMessage(edge.node.id)) ?? edge.node;
      }),
    );
  }

  /**
   * Removes the messages in `ids`, and returns the ids of their immediate successors. A successor
   * inherits the alternatives of the removed message, so the caller must refetch it.
   * @param {string[]} ids
   */
  removeMessages(ids) {
    const isRemoved = (/** @type {Edge | undefined} */ edge) => edge && ids.includes(edge.node.id);
    const successors = this.#edges.filter(
      (edge, index, edges) => !isRemoved(edge) && isRemoved(edges[index - 1]),
    );
    this.#edges = this.#edges.filter((edge) => !isRemoved(edge));
    return successors.map((edge) => edge.node.id);
  }

  /**
   * Reloads the range from the position of message `id`, and returns the message now at that
   * position.
   * @param {string} id
   */
  async reloadFrom(id) {
    const index = this.#edges.findIndex((edge) => edge.node.id === id);
    if (index >= 0) this.#edges.length = index;
    const predecessor = this.#edges.at(-1)?.node;
    await this.loadNewer();
    return this.messages[this.messages.findIndex((message) => message === predecessor) + 1];
  }

  /** @param {Page} page */
  #replacePage({ edges, pageInfo }) {
    this.#edges = edges;
    this.hasOlder = pageInfo.hasPreviousPage;
    this.hasNewer = pageInfo.hasNextPage;
  }

  /**
   * @param {object} bounds
   * @returns {Promise<Page>}
   */
  async #fetchPage(bounds) {
    const variables = { id: this.#conversationId, folded: this.includesFolded, ...bounds };
    const { conversation } = await executeOperation(MESSAGES, variables);
    return conversation?.messages ?? { edges: [], pageInfo: {} };
  }
}
