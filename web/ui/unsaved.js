// Tracks user input that has not been saved to the server.

const TEXT_FIELDS = "textarea, input:not([type=radio], [type=checkbox])";

/**
 * Returns accessors for a JSON value under `key` in `sessionStorage`, which persists across
 * reloads.
 * @template Value
 * @param {string} key
 */
export function createDraftStorage(key) {
  return {
    /** @returns {Value | null} */
    get: () => JSON.parse(sessionStorage.getItem(key) ?? "null"),
    /** @param {Value} value */
    set: (value) => sessionStorage.setItem(key, JSON.stringify(value)),
    clear: () => sessionStorage.removeItem(key),
  };
}

/**
 * Returns a predicate that is true if a text field of `form` differs from its initial value.
 * Initial values are read in a microtask, after the caller has populated the form.
 * @param {HTMLElement} form
 */
export function createDirtyCheck(form) {
  const fields = /** @type {HTMLInputElement[]} */ ([...form.querySelectorAll(TEXT_FIELDS)]);
  /** @type {string[]} */
  let initialValues = [];
  queueMicrotask(() => (initialValues = fields.map(({ value }) => value)));
  return () => fields.some(({ value }, index) => value !== initialValues[index]);
}

/**
 * Makes the browser ask for confirmation before unloading while `isUnsaved` returns true.
 * @param {() => boolean} isUnsaved
 * @param {AbortSignal} signal
 */
export function guardUnload(isUnsaved, signal) {
  addEventListener("beforeunload", (event) => isUnsaved() && event.preventDefault(), { signal });
}

/**
 * Returns the entries of `after` that differ from `before`. Saving only those preserves defaults
 * and concurrent changes to other fields.
 * @param {Record<string, any>} before
 * @param {Record<string, any>} after
 */
export function getChangedFields(before, after) {
  return Object.fromEntries(
    Object.entries(after).filter(
      ([name, value]) => JSON.stringify(value) !== JSON.stringify(before[name]),
    ),
  );
}
