// The page that is shown when no conversation is open, and the actions that create one.

import { executeOperation, fetchFromServer } from "../api/client.js";
import { onClick } from "../ui/actions.js";
import { openTitleDialog } from "../ui/dialog.js";
import { renderTemplate } from "../ui/dom.js";
import { t } from "../ui/i18n.js";
import { openImport } from "./import.js";
import { navigateToConversation } from "./route.js";

const CREATE = `mutation Create($input: CreateConversationInput!) {
  createConversation(input: $input) { id }
}`;
const APPEND = `mutation AppendExample($id: ID!, $messages: [ChatMessage!]!) {
  appendMessages(conversationId: $id, messages: $messages) { conversation { id } }
}`;
// The whole example is in the prompt and uses most of the budget, so a compaction visibly saves
// tokens.
const EXAMPLE_SETTINGS = { windowSize: "FULL", tokenBudget: 4500 };

export function createWelcomePage() {
  const ui = renderTemplate("welcome");
  onClick(ui.example, loadExample);
  onClick(ui.create, openNewConversation);
  onClick(ui.import, openImport);
  return ui.root;
}

export function openNewConversation() {
  openTitleDialog({ title: t("list.new"), action: t("action.create") }, async (title) => {
    navigateToConversation(await createConversation({ title: title || null }));
  });
}

/** @param {object} input */
async function createConversation(input) {
  const { id } = (await executeOperation(CREATE, { input })).createConversation;
  dispatchEvent(new Event("conversationsadded"));
  return id;
}

async function loadExample() {
  const { title, messages } = await (await fetchFromServer("/static/example.json")).json();
  const id = await createConversation({ title, ...EXAMPLE_SETTINGS });
  await executeOperation(APPEND, { id, messages });
  navigateToConversation(id);
}
