// Moves the focus to the nearest control when the focused one is removed, hidden or disabled.
// Otherwise the focus would reset to the body, and keyboard navigation would restart at the top.

const FOCUSABLE = "a[href], button, input, select, textarea, summary, [tabindex]";

/**
 * Returns `element` and its adjacent siblings, followed by the same for each of its ancestors.
 * @param {Element | null} element
 * @returns {Element[]}
 */
function listFocusCandidates(element) {
  if (!element || element === document.body) return [];
  const siblings = element.matches("dialog")
    ? []
    : [element.nextElementSibling, element.previousElementSibling];
  return [
    element,
    ...siblings.flatMap((sibling) => sibling ?? []),
    ...listFocusCandidates(element.parentElement),
  ];
}

/** @param {Element} element */
function tryFocus(element) {
  if (element instanceof HTMLElement) element.focus({ preventScroll: true });
  return document.activeElement === element;
}

/** @param {Element} element */
const isUsable = (element) => element.checkVisibility() && !element.matches(":disabled");

export function enableFocusRecovery() {
  /** @type {Element[]} */
  let candidates = [];
  /** The candidates for the element that was last focused outside a dialog. */
  let pageCandidates = candidates;

  addEventListener("focusin", () => {
    candidates = listFocusCandidates(document.activeElement);
    if (!candidates[0]?.closest("dialog")) pageCandidates = candidates;
  });
  new MutationObserver(() => {
    const active = document.activeElement;
    if (
      !candidates.length ||
      isUsable(candidates[0]) ||
      (active !== candidates[0] && active !== document.body)
    )
      return;
    [...candidates, ...pageCandidates].some(
      (candidate) =>
        isUsable(candidate) && [candidate, ...candidate.querySelectorAll(FOCUSABLE)].some(tryFocus),
    );
  }).observe(document.body, {
    subtree: true,
    childList: true,
    attributeFilter: ["hidden", "disabled"],
  });
}
