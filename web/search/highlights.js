// Finds and highlights the matches of a search query in a text.

import { renderWithTexts } from "../ui/dom.js";

const LEADING_CONTEXT_LENGTH = 40;
const EXCERPT_LENGTH = 240;
const MIN_WORD_LENGTH = 3;
const MAX_HIGHLIGHTS = 200;

/**
 * Returns a pattern for `query` as a phrase if `text` contains the phrase, or else for its words of
 * at least `MIN_WORD_LENGTH` characters. Returns undefined if neither pattern matches.
 * @param {string} text
 * @param {string} query
 */
function findMatchingPattern(text, query) {
  const words = query.match(/[\p{L}\p{M}\p{N}]+/gu) ?? [];
  const longWords = words.filter((word) => word.length >= MIN_WORD_LENGTH);
  return [words.join("[^\\p{L}\\p{N}]{1,9}"), longWords.join("|")]
    .flatMap((source) => (source ? new RegExp(source, "giu") : []))
    .find((pattern) => text.search(pattern) >= 0);
}

/**
 * @param {string} text
 * @param {string} query
 */
export function extractExcerpt(text, query) {
  const pattern = findMatchingPattern(text, query);
  const matchIndex = pattern ? text.search(pattern) : 0;
  if (matchIndex <= LEADING_CONTEXT_LENGTH) return text.slice(0, EXCERPT_LENGTH);
  const prefix = text.slice(matchIndex - LEADING_CONTEXT_LENGTH, matchIndex).replace(/^\S*\s/, "");
  return `…${prefix}${text.slice(matchIndex, matchIndex + EXCERPT_LENGTH)}`;
}

/**
 * @param {Element} element
 * @param {string} query
 */
export function highlightMatches(element, query) {
  const pattern = findMatchingPattern(element.textContent ?? "", query);
  if (!pattern) return;
  const walker = document.createTreeWalker(element, NodeFilter.SHOW_TEXT);
  /** @type {Range[]} */
  const ranges = [];
  for (let node = walker.nextNode(); node; node = walker.nextNode()) {
    for (const match of (node.nodeValue ?? "").matchAll(pattern)) {
      if (ranges.length === MAX_HIGHLIGHTS) break;
      const range = new Range();
      range.setStart(node, match.index);
      range.setEnd(node, match.index + match[0].length);
      ranges.push(range);
    }
  }
  for (const range of ranges.reverse()) range.surroundContents(renderWithTexts("mark", {}));
}
