import { executeOperation } from "../api/client.js";
import { startSubscription } from "../api/socket.js";
import { onClick, showToast } from "../ui/actions.js";
import { askConfirmation } from "../ui/dialog.js";
import {
  renderTemplate,
  setTexts,
  setTooltip,
  setVisibility,
  showMarkdownHtml,
} from "../ui/dom.js";
import { formatDollars, formatTimestamp, joinLabels, t } from "../ui/i18n.js";
import { clampLongText, renderAttachments, showText } from "./content.js";
import { openEditor } from "./editor.js";
import { PIN_LIMIT } from "./message-view.js";
import { setPinned } from "./pins.js";

/** @typedef {import("./message-view.js").MessageView} MessageView */

const DELETE = `mutation DeleteMessage($id: ID!) { deleteMessage(id: $id) }`;
const REGENERATE = `mutation RegenerateReply($id: ID!) { regenerateReply(id: $id) { id } }`;
const STREAM = `subscription Reply($id: ID!) { replyStream(id: $id) { message { html } } }`;

/**
 * @param {string} id
 * @param {import("../conversation/store.js").ConversationStore} store
 * @param {object} thread
 * @param {(updateDom: () => void) => void} thread.preserveScrollPosition
 * @param {(message: MessageView, direction: "previous" | "next") => unknown} thread.switchAlternative
 */
export function createMessageRow(id, store, { preserveScrollPosition, switchAlternative }) {
  const ui = renderTemplate("message");
  /** @type {MessageView} */
  let message;
  /** @type {AbortController | undefined} */
  let replySubscription;

  function subscribeToReply() {
    replySubscription = new AbortController();
    startSubscription(
      STREAM,
      { id },
      {
        signal: AbortSignal.any([replySubscription.signal, store.signal]),
        next: ({ replyStream }) =>
          preserveScrollPosition(() => showMarkdownHtml(ui.text, replyStream.message.html)),
        error: (error) => error.code === "NOT_FOUND" || showToast(error.message),
      },
    );
  }

  onClick(ui.pin, () =>
    isPinDisabled(message) ? showToast(String(ui.pin.dataset.tip)) : setPinned(id, !message.pinned),
  );
  onClick(ui.edit, () => openEditor(message, store));
  onClick(ui.previous, () => switchAlternative(message, "previous"));
  onClick(ui.next, () => switchAlternative(message, "next"));
  onClick(ui.delete, () => confirmAndDeleteMessage(message));
  for (const button of [ui.regenerate, ui.retry]) {
    onClick(button, () => executeOperation(REGENERATE, { id }));
  }

  return {
    root: ui.root,
    dispose: () => replySubscription?.abort(),
    /** @param {MessageView} next */
    update(next) {
      if (message && hasEqualFields(message, next)) return;
      const streaming = next.status === "STREAMING";
      const changed = next.content !== message?.content || next.status !== message?.status;
      if (changed && !(streaming && replySubscription)) {
        showText(ui.text, next);
        ui.attachments.replaceChildren(...renderAttachments(next.chatMessage));
        // A reply that was streamed into this row is not collapsed when it completes.
        if (!replySubscription && !streaming) clampLongText(ui, next.content, next.role === "TOOL");
      }
      if (!streaming) replySubscription?.abort();
      else if (!replySubscription) subscribeToReply();
      message = next;
      renderMetadataAndActions(ui, next);
    },
  };
}

/**
 * @param {Record<string, any>} before
 * @param {Record<string, any>} after
 */
function hasEqualFields(before, after) {
  return Object.keys(after).every((name) => before[name] === after[name]);
}

/** @param {MessageView} message */
function isPinDisabled({ pinned, isPinLimitReached }) {
  return isPinLimitReached && !pinned;
}

/**
 * @param {import("../ui/dom.js").TemplateRefs} ui
 * @param {MessageView} message
 */
function renderMetadataAndActions(ui, message) {
  const { id, role, status, promptStatus, pinned, usage, canRegenerate, alternatives } = message;
  const { finishReason } = message;
  const committed = status === "COMMITTED";
  Object.assign(ui.root.dataset, { id, role, status, promptStatus, pinned });
  setTexts(ui, {
    author: joinLabels(t(`role.${role}`), message.chatMessage.name),
    metadata: joinLabels(
      formatTimestamp(message.createdAt),
      committed && t("count.tokens", { count: message.tokens }),
      usage && t("message.usage", { input: usage.inputTokens, output: usage.outputTokens }),
      usage?.cost && formatDollars(usage.cost),
    ),
    promptStatus: promptStatus !== "sent" && t(`promptStatus.${promptStatus}`),
    // The error message advises a retry, which is possible only for the latest reply.
    error: canRegenerate ? message.error?.message : t("message.failed"),
    finishNote:
      committed &&
      (finishReason === "stopped" || finishReason === "length") &&
      t(`message.${finishReason}`),
    position:
      alternatives &&
      t("message.position", { position: alternatives.position, count: alternatives.count }),
  });
  ui.previous.toggleAttribute("disabled", !alternatives?.previous);
  ui.next.toggleAttribute("disabled", !alternatives?.next);
  setVisibility(ui, {
    windowStart: message.startsWindow,
    alternatives,
    pinned,
    pin: committed,
    edit: committed && !message.foldedBy,
    delete: status !== "STREAMING" && !message.foldedBy,
    regenerate: canRegenerate && committed,
    failed: status === "FAILED",
    retry: canRegenerate,
  });
  const pinDisabled = isPinDisabled(message);
  setTooltip(
    ui.pin,
    t(pinned ? "pins.unpin" : pinDisabled ? "pins.full" : "pins.pin", { limit: PIN_LIMIT }),
  );
  ui.pin.setAttribute("aria-disabled", String(pinDisabled));
}

/** @param {Message} message */
async function confirmAndDeleteMessage({ id, role, chatMessage }) {
  await askConfirmation(
    role === "TOOL" || chatMessage.tool_calls?.length ? "deleteExchange" : "deleteMessage",
  );
  await executeOperation(DELETE, { id });
}
