// Renders a message's content: text, tool calls, images and other content parts.

import { renderTemplate, renderWithTexts, showMarkdownHtml } from "../ui/dom.js";
import { joinLabels, t } from "../ui/i18n.js";

const LONG_TEXT = { characters: 3000, lines: 60 };
const LONG_TOOL_OUTPUT = { characters: 600, lines: 8 };

/**
 * Shows assistant messages as Markdown and all others as plain text. Rendering user input, tool
 * output or a summary that quotes them as Markdown would drop characters.
 * @param {HTMLElement} element
 * @param {Message} message
 */
export function showText(element, { role, content, html }) {
  element.classList.toggle("plain-text", role !== "ASSISTANT");
  if (role === "ASSISTANT") showMarkdownHtml(element, html);
  else element.textContent = content;
}

/**
 * Returns a message's text and tool calls as one string, for an excerpt.
 * @param {Pick<Message, "content" | "chatMessage">} message
 */
export function getPlainText({ content, chatMessage }) {
  const calls = (chatMessage.tool_calls ?? []).flatMap(({ function: calledFunction }) =>
    calledFunction ? `${calledFunction.name}(${calledFunction.arguments})` : [],
  );
  return [content, ...calls].join(" ").trim();
}

/**
 * Collapses the `text` element if `content` is long, and makes the `expand` button toggle it.
 * @param {import("../ui/dom.js").TemplateRefs} ui
 * @param {string} content
 */
export function clampLongText({ text, expand }, content, isToolOutput = false) {
  const { characters, lines } = isToolOutput ? LONG_TOOL_OUTPUT : LONG_TEXT;
  const isLong = content.length > characters || content.split("\n").length > lines;

  /** @param {boolean} clamped */
  function setClamped(clamped) {
    text.classList.toggle("clamped", clamped);
    expand.textContent = t(clamped ? "message.more" : "message.less");
    expand.setAttribute("aria-expanded", String(!clamped));
    expand.onclick = () => setClamped(!clamped);
  }

  expand.hidden = !isLong;
  setClamped(isLong);
}

/**
 * @param {ChatMessage} message
 * @param {{callIds?: boolean}} [options]
 */
export function renderAttachments(message, { callIds } = {}) {
  const { content, tool_calls, reasoning_content, thinking_blocks, refusal } = message;
  const parts = Array.isArray(content) ? content.filter((part) => !part.type.endsWith("text")) : [];
  const reasoning =
    reasoning_content ||
    (typeof message.reasoning === "string" && message.reasoning) ||
    coerceToArray(thinking_blocks)
      .flatMap((block) => block?.thinking ?? [])
      .join("\n");
  return [
    ...(reasoning ? [renderCollapsible(t("message.reasoning"), reasoning)] : []),
    ...(refusal ? [renderWithTexts("warning", { text: refusal })] : []),
    ...parts.map(renderContentPart),
    ...(tool_calls ?? []).map((call) =>
      renderCollapsible(
        joinLabels(call.function?.name ?? t("role.TOOL"), callIds && call.id),
        call.function?.arguments ?? JSON.stringify(call),
      ),
    ),
  ];
}

/**
 * Returns `value` if it is an array, or else an empty array. Provider-specific fields are stored
 * without validation.
 * @template Item
 * @param {Item[] | undefined} value
 */
function coerceToArray(value) {
  return Array.isArray(value) ? value : [];
}

/**
 * @param {string} name
 * @param {string} text
 */
function renderCollapsible(name, text) {
  return renderWithTexts("collapsible", { name, text });
}

/** @param {ContentPart} part */
function renderContentPart({ type, image_url, file, thinking, refusal }) {
  if (thinking) return renderCollapsible(t("message.reasoning"), thinking);
  if (refusal) return renderWithTexts("warning", { text: refusal });
  if (type === "input_audio") return renderWithTexts("message-part", { name: t("message.audio") });
  const url = image_url?.url;
  // A remote image is shown as its URL, because loading it would reveal the page view to its host.
  if (typeof url !== "string" || !url.startsWith("data:image/")) {
    return renderWithTexts("message-part", { name: url ?? file?.filename ?? type });
  }
  const { root } = renderTemplate("message-image");
  root.setAttribute("src", url);
  root.setAttribute("alt", t("message.image"));
  return root;
}
