// Optimistic concurrency control for edits.

import { askConfirmation } from "../ui/dialog.js";
import { ApiError, executeOperation } from "./client.js";

const CURRENT_VERSION = `query Current($id: ID!) {
  node(id: $id) {
    ... on Message { version content }
    ... on ContextBlock { version title content }
    ... on Compaction { version summary }
  }
}`;

/**
 * Calls `save` with the expected `version`. On a version conflict, shows the current text and
 * retries with the current version if the user confirms the overwrite.
 * @template Result
 * @param {Versioned} record
 * @param {(ifVersion: string) => Promise<Result>} save
 * @returns {Promise<Result>}
 */
export async function saveWithVersionCheck({ id, version }, save) {
  try {
    return await save(version);
  } catch (error) {
    if (!(error instanceof ApiError && error.code === "CONFLICT")) throw error;
    const { node } = await executeOperation(CURRENT_VERSION, { id });
    if (!node || node.version === version) throw error;
    const quote = [node.title, node.content, node.summary].filter(Boolean).join("\n\n");
    await askConfirmation("overwrite", { quote });
    return saveWithVersionCheck({ id, version: node.version }, save);
  }
}
