// Sends queries and mutations over HTTP. The browser attaches the session cookie.

import { t } from "../ui/i18n.js";

/**
 * Maps an argument's name, which begins a validation error, to the label of its form field.
 * @type {Record<string, import("../ui/i18n.js").LocaleKey>}
 */
const ARGUMENT_LABELS = {
  content: "field.text",
  instructions: "compaction.instructions",
  keepRecent: "field.keepRecent",
  model: "field.model",
  name: "field.file",
  recallTokens: "settings.recall",
  reservedTokens: "settings.reserved",
  search: "list.search",
  source: "field.link",
  summary: "summary.title",
  systemPrompt: "settings.systemPrompt",
  title: "field.title",
  tokenBudget: "settings.budget",
};

export class ApiError extends Error {
  /** @param {{message: string, extensions?: {code?: string}}} error */
  constructor({ message, extensions }) {
    super(
      message.replace(/^`(\w+)`/, (match, name) =>
        name in ARGUMENT_LABELS ? `“${t(ARGUMENT_LABELS[name])}”` : match,
      ),
    );
    this.code = extensions?.code;
  }
}

/**
 * Calls `fetch`, and replaces a network error with a localized error message.
 * @param {string} path
 * @param {RequestInit} [options]
 */
export function fetchFromServer(path, options) {
  return fetch(path, options).catch(() => {
    throw new Error(t("error.unreachable"));
  });
}

/**
 * Executes a GraphQL operation and resolves to its `data`, or throws its first error.
 * @param {string} query
 * @param {object} [variables]
 * @returns {Promise<any>}
 */
export async function executeOperation(query, variables) {
  const response = await fetchFromServer("/graphql", {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify({ query, variables }),
  });
  if (response.status === 401) dispatchEvent(new Event("signedout"));
  const result = await response.json().catch(() => ({}));
  if (result.errors?.length) throw new ApiError(result.errors[0]);
  if (!result.data) throw new Error(t("error.status", { status: response.status }));
  return result.data;
}
