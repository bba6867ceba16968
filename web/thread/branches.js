// Switches between a conversation's branches.

import { executeOperation } from "../api/client.js";
import { onClick } from "../ui/actions.js";
import { renderTemplate, setVisibility } from "../ui/dom.js";
import { requestReply } from "./composer.js";

const SWITCH = `mutation Switch($id: ID!) { switchBranch(id: $id) { id } }`;

/** @param {Identified | null | undefined} branch */
export function switchBranch(branch) {
  return executeOperation(SWITCH, { id: branch?.id });
}

/**
 * Creates the buttons after the last message, which request a reply or restore an inactive branch.
 * @param {import("../conversation/store.js").ConversationStore} store
 */
export function createContinuationButtons(store) {
  const ui = renderTemplate("continuation-buttons");
  onClick(ui.reply, () => requestReply(store.id));
  onClick(ui.restore, () => switchBranch(store.overview.continuation));

  function updateButtons() {
    const { latest, context, continuation } = store.overview;
    const [lastMessage] = latest.nodes;
    const isUnanswered = lastMessage?.summaryOf
      ? context.task
      : ["USER", "TOOL"].includes(lastMessage?.role);
    const reply = store.models.length > 0 && isUnanswered;
    setVisibility(ui, { reply, restore: continuation, root: reply || continuation });
  }

  return { root: ui.root, updateButtons };
}
