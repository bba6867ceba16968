// The GraphQL operations on a compaction. Each query and mutation resolves to its current state.

import { executeOperation } from "../api/client.js";
import { startSubscription } from "../api/socket.js";
import { RECORD_FIELDS } from "./record.js";

const COMPACTION_SELECTION = `{
  ${RECORD_FIELDS} version stale warnings instructions keepRecent summary characters tokensAfter
  skippedBlocks { title compactable } error { message }
  fidelity {
    total kept omissionCount omissions(first: 100) { text quote }
    missing(first: 30) { text quote } unsupported(first: 30) { text }
  }
}`;
const PROGRESS = `subscription Progress($id: ID!) {
  compactionProgress(id: $id) { stage fraction draft }
}`;

/**
 * @param {string} documentPrefix
 * @returns {(variables: {id: string} & Record<string, unknown>) => Promise<Compaction>}
 */
function defineOperation(documentPrefix) {
  return async (variables) =>
    Object.values(
      await executeOperation(`${documentPrefix} ${COMPACTION_SELECTION} }`, variables),
    )[0];
}

export const fetchCompaction = defineOperation(`query Compaction($id: ID!) { compaction(id: $id)`);
export const startCompaction = defineOperation(`mutation Start($id: ID!, $input: CompactionInput!) {
  startCompaction(conversationId: $id, input: $input)`);
export const regenerateCompaction = defineOperation(`mutation Regenerate(
  $id: ID!, $size: CompactionSize, $instructions: String, $model: String, $keepRecent: Int
) { regenerateCompaction(
  id: $id, size: $size, instructions: $instructions, model: $model, keepRecent: $keepRecent
)`);
export const editSummary =
  defineOperation(`mutation EditSummary($id: ID!, $summary: String!, $ifVersion: String) {
  editCompactionSummary(id: $id, summary: $summary, ifVersion: $ifVersion)`);
export const confirmCompaction = defineOperation(`mutation Confirm($id: ID!, $ifVersion: String) {
  confirmCompaction(id: $id, ifVersion: $ifVersion)`);
export const stopCompaction = defineOperation(
  `mutation StopCompaction($id: ID!) { stopCompaction(id: $id)`,
);
export const cancelCompaction = defineOperation(
  `mutation Cancel($id: ID!) { cancelCompaction(id: $id)`,
);

/**
 * @param {string} id
 * @param {AbortSignal} signal
 * @param {(progress: CompactionProgress) => void} onProgress
 * @param {(onError: Error) => void} onError
 */
export function subscribeToProgress(id, signal, onProgress, onError) {
  startSubscription(
    PROGRESS,
    { id },
    { signal, error: onError, next: (data) => onProgress(data.compactionProgress) },
  );
}
