// The Context tab, which lists the conversation's context blocks.

import { executeOperation } from "../api/client.js";
import { createQueue } from "../api/queue.js";
import { openCompaction } from "../compaction/dialog.js";
import {
  isSkipped,
  RECORD_FIELDS,
  renderSkippedWarning,
  showRecord,
  undoCompaction,
} from "../compaction/record.js";
import { requiresFullReload } from "../conversation/store.js";
import { onClick, renderLoadError, runAction } from "../ui/actions.js";
import { askConfirmation } from "../ui/dialog.js";
import { renderIcon, renderTemplate, renderWithTexts, setTexts, setVisibility } from "../ui/dom.js";
import { formatTimestamp, joinLabels, t } from "../ui/i18n.js";
import { createKeyedList } from "../ui/list.js";
import { deleteBlock, openAddBlock, openEditBlock, updateBlock } from "./block-forms.js";

const BLOCKS = `query Blocks($id: ID!) {
  conversation(id: $id) {
    contextBlocks {
      id version kind title content source readAt error enabled compactable tokens
      summaryOf { ${RECORD_FIELDS} }
    }
  }
}`;
const SOURCE_BLOCKS = `query SourceBlocks($id: ID!) {
  compaction(id: $id) { sourceBlocks { title content } }
}`;
const REFRESH = `mutation RefreshBlock($id: ID!) { refreshContextBlock(id: $id) { id } }`;
const EXCERPT_CHARACTERS = 500;

/** @param {import("../conversation/store.js").ConversationStore} store */
export function createBlocksPanel(store) {
  const ui = renderTemplate("blocks");
  const list = createKeyedList(ui.list, (/** @type {Block} */ block) =>
    createBlockRow(block, refreshBlocks),
  );
  const enqueue = createQueue((error) =>
    ui.state.replaceChildren(renderLoadError(error, refreshBlocks)),
  );
  /** @type {() => Promise<unknown>} */
  const refreshBlocks = () => enqueue(loadBlocks);
  /** @type {Block[]} */
  let blocks = [];

  const getSelectedBlocks = () =>
    blocks.filter(({ id }) => list.rows.get(id)?.root.querySelector(".select:checked"));

  async function loadBlocks() {
    const { conversation } = await executeOperation(BLOCKS, { id: store.id });
    const selected = getSelectedBlocks();
    blocks = conversation?.contextBlocks ?? [];
    list.setItems(blocks);
    // Clear the selection if a selected block is gone, as it is after a compaction.
    if (getSelectedBlocks().length < selected.length) {
      for (const checkbox of ui.list.querySelectorAll(".select")) {
        Object.assign(checkbox, { checked: false });
      }
    }
    ui.state.replaceChildren();
    setVisibility(ui, { empty: !blocks.length, selection: blocks.length });
    showSelection();
  }

  function showSelection() {
    const selected = getSelectedBlocks();
    const skipped = selected.filter(isSkipped);
    const canCompact = selected.length - skipped.length >= 2;
    ui.compact.toggleAttribute("disabled", !canCompact);
    ui.warning.replaceChildren(...renderSkippedWarning(skipped));
    setTexts(ui, {
      hint: canCompact ? t("blocks.selected", { count: selected.length }) : t("blocks.select"),
    });
  }

  ui.list.addEventListener("change", showSelection);
  onClick(ui.add, () => openAddBlock(store.id));
  onClick(ui.compact, () => openCompaction(store, { blocks: getSelectedBlocks() }));
  store.onChange((change) => {
    if (change.kind === "BLOCKS_CHANGED" || requiresFullReload(change)) refreshBlocks();
  });
  refreshBlocks();
  return ui.root;
}

/**
 * @param {Block} block
 * @param {() => unknown} refreshBlocks
 */
function createBlockRow(block, refreshBlocks) {
  const ui = renderTemplate("block");
  const toggle = /** @type {HTMLInputElement} */ (ui.enabled);
  const { id } = block;
  ui.icon.append(renderIcon(block.summaryOf ? "fold" : block.kind));

  toggle.addEventListener("change", async () => {
    const enabled = toggle.checked;
    await runAction(toggle, async () => {
      await updateBlock(id, { enabled });
      block = { ...block, enabled };
    });
    toggle.checked = block.enabled;
  });
  onClick(ui.edit, () => openEditBlock(block));
  onClick(ui.undo, () => block.summaryOf && undoCompaction(block.summaryOf));
  onClick(ui.refresh, () => executeOperation(REFRESH, { id }).then(refreshBlocks));
  onClick(ui.delete, () =>
    askConfirmation("deleteBlock", { title: block.title }).then(() => deleteBlock(block)),
  );
  onClick(ui.showOriginals, async () => {
    const shouldExpand = !ui.sources.hasChildNodes();
    /** @type {Pick<Block, "title" | "content">[]} */
    const sourceBlocks = shouldExpand
      ? (await executeOperation(SOURCE_BLOCKS, { id: block.summaryOf?.id })).compaction.sourceBlocks
      : [];
    ui.sources.replaceChildren(
      ...sourceBlocks.map((texts) => renderWithTexts("original-block", texts)),
    );
    setTexts(ui, { showOriginals: t(shouldExpand ? "summary.hide" : "summary.show") });
  });

  return {
    root: ui.root,
    /** @param {Block} next */
    update(next) {
      block = next;
      const { title, kind, enabled, source, readAt, summaryOf, error } = block;
      ui.root.dataset.enabled = String(enabled);
      toggle.checked = enabled;
      toggle.setAttribute("aria-label", t("blocks.include", { title }));
      ui.select.setAttribute("aria-label", t("blocks.selectOne", { title }));
      setTexts(ui, {
        title,
        metadata: joinLabels(
          t(`kind.${kind}`),
          t("count.tokens", { count: block.tokens }),
          readAt && t(error ? "blocks.tried" : "blocks.read", { time: formatTimestamp(readAt) }),
        ),
        source,
        excerpt: block.content.slice(0, EXCERPT_CHARACTERS),
        error: error && t("blocks.readFailed", { error }),
      });
      if (/^https?:/i.test(source ?? "")) ui.source.setAttribute("href", String(source));
      setVisibility(ui, {
        live: source,
        refresh: source,
        off: !enabled,
        summary: summaryOf,
        delete: !summaryOf,
        origin: false,
      });
      if (summaryOf) showRecord(ui, summaryOf);
    },
  };
}
