// The dialog that shows the exact prompt for the next model call.

import { executeOperation } from "../api/client.js";
import { downloadText } from "../api/files.js";
import { createQueue } from "../api/queue.js";
import { renderAttachments } from "../thread/content.js";
import { onClick, renderLoadError } from "../ui/actions.js";
import { openDialog } from "../ui/dialog.js";
import { renderTemplate, renderWithTexts, setTexts, setVisibility } from "../ui/dom.js";
import { formatDollars, joinLabels, t } from "../ui/i18n.js";
import { createKeyedList } from "../ui/list.js";
import {
  formatUtilization,
  renderBarSegments,
  renderLegendEntries,
  USAGE_FIELDS,
} from "./usage.js";

const PROMPT = `query Prompt($id: ID!) { conversation(id: $id) { context { ${USAGE_FIELDS} chatMessages } } }`;
const PAGE_SIZE = 200;

/** @param {import("../conversation/store.js").ConversationStore} store */
export function openPrompt(store) {
  const { ui, closed } = openDialog("prompt-dialog", t("prompt.title"));
  /** @type {ChatMessage[]} */
  let messages = [];
  const serializeMessages = () => JSON.stringify(messages, null, 2);

  const list = createKeyedList(
    ui.messages,
    (/** @type {{id: string, message: ChatMessage}} */ { message }) => ({
      root: renderPromptMessage(message),
      update() {},
    }),
  );
  const enqueue = createQueue(showLoadError);
  let maxVisibleCount = PAGE_SIZE;

  function renderMessages() {
    const visibleMessages = messages.slice(0, maxVisibleCount);
    list.setItems(
      visibleMessages.map((message, index) => ({ id: JSON.stringify([index, message]), message })),
    );
    // `navigator.clipboard` exists only in secure contexts (HTTPS and localhost).
    const hasMessages = messages.length > 0;
    setVisibility(ui, {
      more: messages.length > maxVisibleCount,
      copy: hasMessages && navigator.clipboard,
      download: hasMessages,
    });
  }

  async function loadPrompt() {
    const { context } = (await executeOperation(PROMPT, { id: store.id })).conversation;
    messages = context.chatMessages;
    showUsage(ui, context);
    ui.state.replaceChildren();
    renderMessages();
  }

  /** @param {Error & {code?: string}} error */
  function showLoadError(error) {
    messages = [];
    renderMessages();
    // The usage warnings already explain how to resolve an overflow.
    ui.state.replaceChildren(
      error.code === "CONTEXT_OVERFLOW"
        ? renderTemplate("prompt-overflow").root
        : renderLoadError(error, () => enqueue(loadPrompt)),
    );
  }

  onClick(ui.more, () => {
    maxVisibleCount += PAGE_SIZE;
    renderMessages();
  });
  onClick(ui.download, () => downloadText("prompt.json", serializeMessages()));
  onClick(ui.copy, async () => {
    await navigator.clipboard.writeText(serializeMessages());
    setTexts(ui, { status: t("prompt.copied") });
  });
  store.watchOverview(({ context }) => {
    showUsage(ui, context);
    enqueue(loadPrompt);
  }, closed);
}

/**
 * @param {import("../ui/dom.js").TemplateRefs} ui
 * @param {PromptUsage} usage
 */
function showUsage(ui, usage) {
  const { tokens, tokenBudget, estimatedCost, omittedMessages, warnings } = usage;
  setTexts(ui, {
    tokens: t("count.tokens", { count: tokens }),
    metadata: joinLabels(
      t("prompt.budget", { budget: tokenBudget }),
      formatUtilization(usage),
      estimatedCost && t("prompt.cost", { cost: formatDollars(estimatedCost) }),
      omittedMessages && t("prompt.omitted", { count: omittedMessages }),
    ),
  });
  ui.bar.replaceChildren(...renderBarSegments(usage));
  ui.legend.replaceChildren(...renderLegendEntries(usage));
  ui.warnings.replaceChildren(...warnings.map((text) => renderWithTexts("warning", { text })));
}

/** @param {ChatMessage} message */
function renderPromptMessage(message) {
  const ui = renderTemplate("prompt-message");
  const { role, name, tool_call_id, content } = message;
  const text = Array.isArray(content)
    ? content.flatMap((part) => part.text ?? []).join("\n")
    : content;
  setTexts(ui, {
    role,
    text,
    fields: joinLabels(name && `name: ${name}`, tool_call_id && `tool_call_id: ${tool_call_id}`),
  });
  ui.attachments.append(...renderAttachments(message, { callIds: true }));
  return ui.root;
}
