// Preserves the scroll position while rows are added, removed and resized. Native scroll anchoring
// is disabled, because it is inactive at scroll offset 0 and cannot follow the end of the list.

const AT_END_PX = 40;
const NEAR_EDGE_PX = 800;

/**
 * @param {HTMLElement} scroller
 * @param {HTMLElement} list
 */
export function createViewport(scroller, list) {
  const getDistanceToEnd = () => scroller.scrollHeight - scroller.clientHeight - scroller.scrollTop;
  const isAtEnd = () => getDistanceToEnd() < AT_END_PX;
  const scrollToEnd = () => (scroller.scrollTop = scroller.scrollHeight);

  function getVisibleRows() {
    const { top, bottom } = scroller.getBoundingClientRect();
    return [...list.children]
      .map((row) => ({ row, rect: row.getBoundingClientRect() }))
      .filter(({ rect }) => rect.bottom > top && rect.top < bottom);
  }

  // Keep the end in view when the pins, a notice or the composer reduce the scroller's height.
  let height = 0;
  new ResizeObserver(() => {
    const heightDecrease = height - scroller.clientHeight;
    height = scroller.clientHeight;
    if (heightDecrease > 0 && getDistanceToEnd() - heightDecrease < AT_END_PX) scrollToEnd();
  }).observe(scroller);

  return {
    isAtEnd,
    scrollToEnd,
    isNearStart: () => scroller.scrollTop < NEAR_EDGE_PX,
    isNearEnd: () => getDistanceToEnd() < NEAR_EDGE_PX,
    getFirstVisibleId: () => getVisibleRows()[0]?.row.getAttribute("data-id"),
    /**
     * @param {() => void} updateDom
     * @param {boolean} followEnd Whether to scroll to the new end if the view is at the end.
     */
    preserveScrollPosition(updateDom, followEnd) {
      const shouldScrollToEnd = followEnd && isAtEnd();
      const rowsBefore = shouldScrollToEnd ? [] : getVisibleRows();
      updateDom();
      const anchor = rowsBefore.find(({ row }) => row.isConnected);
      if (shouldScrollToEnd) scrollToEnd();
      else if (anchor) {
        scroller.scrollTop += anchor.row.getBoundingClientRect().top - anchor.rect.top;
      }
    },
  };
}
