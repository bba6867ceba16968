/**
 * @template Item
 * @typedef {{root: HTMLElement, update(item: Item): void, dispose?(): void}} Row
 */

/**
 * Reconciles the children of `container` with a list of items, keyed by `id`. Existing rows are
 * updated in place, which preserves their focus, selection and scroll position.
 * @template {Identified} Item
 * @param {HTMLElement} container
 * @param {(item: Item) => Row<Item>} createRow
 */
export function createKeyedList(container, createRow) {
  /** @type {Map<string, Row<Item>>} */
  const rows = new Map();

  return {
    rows,
    /** @param {Item[]} items */
    setItems(items) {
      const ids = new Set(items.map((item) => item.id));
      for (const [id, row] of rows) {
        if (ids.has(id)) continue;
        row.dispose?.();
        row.root.remove();
        rows.delete(id);
      }
      let nextElement = container.firstElementChild;
      for (const item of items) {
        const row = rows.get(item.id) ?? createRow(item);
        rows.set(item.id, row);
        row.update(item);
        if (row.root === nextElement) nextElement = nextElement.nextElementSibling;
        else container.insertBefore(row.root, nextElement);
      }
    },
  };
}
