// The dialogs that add and edit a block.

import { executeOperation } from "../api/client.js";
import { readFileInput } from "../api/files.js";
import { saveWithVersionCheck } from "../api/versions.js";
import { openForm } from "../ui/dialog.js";
import { getField, renderIcon, renderTemplate, setTexts, setVisibility } from "../ui/dom.js";
import { t } from "../ui/i18n.js";
import { getChangedFields } from "../ui/unsaved.js";

/** @type {BlockKind[]} */
const KINDS = ["TEXT", "DOCUMENT", "URL", "REPOSITORY", "HUBSPOT", "SHAREPOINT", "GOOGLE_DRIVE"];

const ADD = `mutation AddBlock($id: ID!, $input: AddContextBlockInput!) {
  addContextBlock(conversationId: $id, input: $input) { id }
}`;
const UPDATE = `mutation UpdateBlock($id: ID!, $input: UpdateContextBlockInput!, $ifVersion: String) {
  updateContextBlock(id: $id, input: $input, ifVersion: $ifVersion) { id }
}`;
const DELETE = `mutation DeleteBlock($id: ID!) { deleteContextBlock(id: $id) }`;

/**
 * @param {string} id
 * @param {Partial<Block>} input
 * @param {string} [ifVersion]
 */
export function updateBlock(id, input, ifVersion) {
  return executeOperation(UPDATE, { id, input, ifVersion });
}

/** @param {Identified} block */
export function deleteBlock({ id }) {
  return executeOperation(DELETE, { id });
}

/** @param {string} conversationId */
export function openAddBlock(conversationId) {
  const { ui, closed } = openForm("add-block-dialog", t("blocks.add"), async (form) => {
    const title = getField(form, "title").value.trim() || null;
    const input = {
      kind: getSelectedKind(),
      title,
      ...(await readContentInput(form, getSelectedKind())),
    };
    const { addContextBlock } = await executeOperation(ADD, { id: conversationId, input });
    // The mutation cannot be aborted, so delete the block if the dialog closed during the request.
    if (closed.aborted) await deleteBlock(addContextBlock);
  });
  const getSelectedKind = () => /** @type {BlockKind} */ (getField(ui.root, "kind").value);

  function showFields() {
    const kind = getSelectedKind();
    const isLive = kind !== "TEXT" && kind !== "DOCUMENT";
    const visibleFields = { content: kind === "TEXT", file: kind === "DOCUMENT", source: isLive };
    setVisibility(ui, visibleFields);
    for (const [name, isVisible] of Object.entries(visibleFields)) {
      getField(ui.root, name).disabled = !isVisible;
    }
    setTexts(ui, { hint: t(`kind.${kind}.hint`) });
    if (isLive) getField(ui.root, "source").placeholder = t(`kind.${kind}.example`);
  }

  for (const value of KINDS) {
    const choice = renderTemplate("kind-choice");
    Object.assign(choice.input, { value, checked: value === "TEXT" });
    choice.root.append(renderIcon(value), t(`kind.${value}`));
    ui.kinds.append(choice.root);
  }
  ui.kinds.addEventListener("change", showFields);
  showFields();
}

/**
 * @param {HTMLElement} form
 * @param {BlockKind} kind
 */
async function readContentInput(form, kind) {
  const file = getField(form, "file").files?.[0];
  if (kind === "DOCUMENT") return { file: file && (await readFileInput(file)) };
  if (kind === "TEXT") return { content: getField(form, "content").value };
  return { source: getField(form, "source").value.trim() };
}

/** @param {Block} block */
export function openEditBlock(block) {
  const { id, title, content, source } = block;
  const { ui } = openForm("edit-block-dialog", t("blocks.edit"), () =>
    saveWithVersionCheck(block, (ifVersion) =>
      updateBlock(id, getChangedFields(initialValues, readValues()), ifVersion),
    ),
  );
  const contentField = Object.assign(getField(ui.root, "content"), {
    value: content,
    readOnly: !!source,
  });
  const titleField = Object.assign(getField(ui.root, "title"), { value: title });
  const readValues = () => ({ title: titleField.value, content: contentField.value });
  const initialValues = readValues();
  setVisibility(ui, { liveHint: source });
}
