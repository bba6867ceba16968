// The navigation state is stored in the URL fragment, so a reload or a shared link restores it.

/** @typedef {"conversation" | "tab" | "compaction" | "message" | "find"} RouteParameter */

const parseRoute = () => new URLSearchParams(location.hash.slice(1));

/** @param {RouteParameter} name */
export function getRouteParameter(name) {
  return parseRoute().get(name);
}

/**
 * Sets the route parameter `name`, or deletes it if `value` is empty, without a history entry.
 * @param {RouteParameter} name
 * @param {string | null} value
 */
export function setRouteParameter(name, value) {
  const parameters = parseRoute();
  if (value) parameters.set(name, value);
  else parameters.delete(name);
  history.replaceState(null, "", `#${parameters}`);
}

/**
 * @param {string} conversationId
 * @param {Partial<Record<RouteParameter, string>>} [parameters]
 */
export function buildConversationLink(conversationId, parameters) {
  return `#${new URLSearchParams({ conversation: conversationId, ...parameters })}`;
}

/** @param {string | null} conversationId */
export function navigateToConversation(conversationId) {
  location.hash = conversationId ? buildConversationLink(conversationId) : "";
}
