// Sends a message to the model, or adds one as either role without asking for a reply.

import { executeOperation } from "../api/client.js";
import { onClick, onSubmit } from "../ui/actions.js";
import { getField, renderTemplate, setTooltip, setVisibility } from "../ui/dom.js";
import { t } from "../ui/i18n.js";
import { createDraftStorage } from "../ui/unsaved.js";

const SEND = `mutation Send($id: ID!, $content: String, $key: String) {
  sendMessage(conversationId: $id, content: $content, idempotencyKey: $key) { id }
}`;
const APPEND = `mutation Append($id: ID!, $message: ChatMessage!, $key: String!) {
  appendMessages(conversationId: $id, messages: [$message], idempotencyKey: $key) {
    messages { id }
  }
}`;
const STOP = `mutation Stop($id: ID!) { stopReply(id: $id) { id } }`;

const generateIdempotencyKey = () => crypto.getRandomValues(new Uint32Array(4)).join("-");

/**
 * Requests a reply to the existing messages, without adding a user message.
 * @param {string} conversationId
 */
export function requestReply(conversationId) {
  return executeOperation(SEND, { id: conversationId });
}

/**
 * @param {import("../conversation/store.js").ConversationStore} store
 * @param {() => unknown} onSent
 */
export function createComposer(store, onSent) {
  const ui = renderTemplate("composer");
  const form = /** @type {HTMLFormElement} */ (ui.root);
  const contentField = getField(form, "content");
  const hasModel = store.models.length > 0;
  const draftStorage = createDraftStorage(`message:${store.id}`);
  const findStreamingReply = () =>
    store.overview.latest.nodes.find((message) => message.status === "STREAMING");
  // The key changes only with the draft, so a retry after a lost response adds no duplicate.
  let idempotencyKey = generateIdempotencyKey();

  function handleInput() {
    idempotencyKey = generateIdempotencyKey();
    const mode = /** @type {"reply" | "user" | "assistant"} */ (getField(form, "mode").value);
    draftStorage.set({ content: contentField.value, mode });
    contentField.placeholder = t(`composer.${mode}.placeholder`);
    setTooltip(ui.send, t(mode === "reply" ? "composer.send" : "composer.add"));
  }

  onSubmit(form, async () => {
    const { id } = store;
    const content = contentField.value;
    const role = getField(form, "mode").value;
    if (!content.trim() || findStreamingReply()) return;
    if (role === "reply") await executeOperation(SEND, { id, content, key: idempotencyKey });
    else await executeOperation(APPEND, { id, message: { role, content }, key: idempotencyKey });
    // Preserve text that was typed while the request was in flight.
    if (contentField.value.startsWith(content)) {
      contentField.value = contentField.value.slice(content.length);
    }
    handleInput();
    onSent();
  });
  onClick(ui.stop, () => executeOperation(STOP, { id: findStreamingReply()?.id }));
  form.addEventListener("input", handleInput);
  contentField.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    form.requestSubmit();
  });
  store.watchOverview(() =>
    setVisibility(ui, { stop: findStreamingReply(), send: !findStreamingReply() }),
  );

  setVisibility(ui, { replyMode: hasModel, noModel: !hasModel });
  const { content, mode } = draftStorage.get() ?? { content: "", mode: "reply" };
  getField(form, "mode").value = mode === "reply" && !hasModel ? "user" : mode;
  contentField.value = content;
  handleInput();
  return form;
}
