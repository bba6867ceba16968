// One tooltip element serves every `data-tip` attribute. It is a popover, so no scroll container or
// dialog clips it, and unlike `title` it also shows on keyboard focus.

import { renderTemplate } from "./dom.js";

const GAP_PX = 6;

export function enableTooltips() {
  const tooltip = renderTemplate("tooltip").root;
  document.body.append(tooltip);
  const hideTooltip = () => tooltip.togglePopover(false);

  /** @param {Event} event */
  function showTooltip({ target, type }) {
    const selector = type === "focusin" ? "[data-tip]:focus-visible" : "[data-tip]";
    const anchor = target instanceof Element && target.closest(selector);
    hideTooltip();
    if (!anchor || !anchor.isConnected) return;
    tooltip.textContent = anchor.getAttribute("data-tip");
    tooltip.showPopover();
    const anchorRect = anchor.getBoundingClientRect();
    const { offsetWidth: width, offsetHeight: height } = tooltip;
    const left = Math.min(
      anchorRect.left + (anchorRect.width - width) / 2,
      innerWidth - width - GAP_PX,
    );
    const topIfAbove = anchorRect.top - height - GAP_PX;
    tooltip.style.left = `${Math.max(GAP_PX, left)}px`;
    tooltip.style.top = `${topIfAbove > GAP_PX ? topIfAbove : anchorRect.bottom + GAP_PX}px`;
  }

  addEventListener("pointerover", showTooltip);
  // Deferred, because a closing menu restores the focus and no popover can open until it has
  // closed.
  addEventListener("focusin", (event) => setTimeout(showTooltip, 0, event));
  for (const type of ["click", "focusout", "keydown", "wheel"]) {
    addEventListener(type, hideTooltip, { passive: true });
  }
}
